// Streams arrays through the Verilated `lanes` module, with no Python between clock edges.
#include <cstdint>
#include <cstring>

#include "Vtop.h"

namespace {

void tick(Vtop& top) {
    top.clk = 0;
    top.eval();
    top.clk = 1;
    top.eval();
}

// One cycle's elements of an array, and where they lie in the port that packs all the arrays.
struct Column {
    char* data;
    int64_t offset;
    int64_t bytes;
};

}  // namespace

// Offers `cycles` cycles of operands, and returns how many cycles of results came back.
extern "C" int64_t stream(const Column* operands, int64_t operand_count, const Column* results,
                          int64_t result_count, int64_t cycles, int64_t patience) {
    VerilatedContext context;
    context.threads(1);
    Vtop top{&context};
    top.rst = 1;
    top.in_valid = 0;
    tick(top);
    top.rst = 0;

    char* in = reinterpret_cast<char*>(top.operands.data());
    const char* out = reinterpret_cast<const char*>(top.results.data());
    int64_t received = 0;
    for (int64_t cycle = 0; cycle < cycles + patience && received < cycles; ++cycle) {
        top.in_valid = cycle < cycles;
        for (const Column* c = operands; top.in_valid && c < operands + operand_count; ++c)
            std::memcpy(in + c->offset, c->data + cycle * c->bytes, c->bytes);
        tick(top);
        if (!top.out_valid) continue;
        for (const Column* c = results; c < results + result_count; ++c)
            std::memcpy(c->data + received * c->bytes, out + c->offset, c->bytes);
        ++received;
    }
    top.final();
    return received;
}
