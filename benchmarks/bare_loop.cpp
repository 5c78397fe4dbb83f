// Drives the wrapper that cosim builds with nothing else: no cocotb, no twin and no comparison.
//
// usage: simulator STIMULUS ROW_BYTES. It prints the CPU seconds that the cycles took.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
#include <sstream>
#include <string>

#include "Vtop.h"

static std::string stimulus;
static size_t row_bytes;

// A row ends with a 64-bit word for the reset, of which the wrapper has the lower half.
extern "C" void kvloom_load(int cycle, uint32_t *row) {
    if (cycle >= 0) std::memcpy(row, stimulus.data() + cycle * row_bytes, row_bytes - 4);
    if (cycle < 0) row[row_bytes / 4 - 2] = 1;
}

extern "C" void kvloom_store(int, const uint32_t *) {}

int main(int, char **arguments) {
    std::ostringstream file;
    file << std::ifstream(arguments[1], std::ios::binary).rdbuf();
    stimulus = file.str();
    row_bytes = std::atol(arguments[2]);
    Vtop top;
    top.eval();
    const std::clock_t start = std::clock();
    for (size_t edge = 0; edge < 2 * (stimulus.size() / row_bytes + 1); ++edge) {
        top.clk = !top.clk;
        top.eval();
    }
    std::printf("%f\n", double(std::clock() - start) / CLOCKS_PER_SEC);
}
