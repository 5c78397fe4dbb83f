// Moves each cycle's rows between a direct wrapper and rings in memory that kvloom shares.
//
// KVLOOM_RINGS is "FILE ROWS INPUT_BYTES OUTPUT_BYTES". The file holds the number of cycles done,
// then the ring of inputs, each followed by a word for the reset, and then the ring of outputs.

#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

struct Rings {
    size_t rows, input_bytes, output_bytes;
    volatile int64_t *done;
    char *inputs, *outputs;

    Rings() {
        int file;
        const char *text = std::getenv("KVLOOM_RINGS");
        if (!text || std::sscanf(text, "%d %zu %zu %zu", &file, &rows, &input_bytes, &output_bytes) != 4)
            std::abort();
        const size_t size = 8 + rows * (input_bytes + 8 + output_bytes);
        void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (start == MAP_FAILED) std::abort();
        done = static_cast<int64_t *>(start);
        inputs = static_cast<char *>(start) + 8;
        outputs = inputs + rows * (input_bytes + 8);
    }
} rings;

}  // namespace

extern "C" void kvloom_load(int cycle, uint32_t *row) {
    if (cycle >= 0) {
        std::memcpy(row, rings.inputs + cycle % rings.rows * (rings.input_bytes + 8), rings.input_bytes + 4);
    } else {
        std::memset(row, 0, rings.input_bytes);
        row[rings.input_bytes / 4] = 1;
    }
}

extern "C" void kvloom_store(int cycle, const uint32_t *row) {
    if (cycle < 0) return;
    std::memcpy(rings.outputs + cycle % rings.rows * rings.output_bytes, row, rings.output_bytes);
    *rings.done = cycle + 1;
}
