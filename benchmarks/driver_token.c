/* Decodes tokens of the core's largest model after a context of TOKENS, whose K and V are garbage.
 *
 * usage: driver_token TOKENS STEPS LAYERS [DEVICE]
 *
 * It prints the CPU seconds and the core's busy cycles of one token. With no DEVICE the core is a
 * stand-in that is done at once, and lists and results are only copied. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "meshkv.h"

static struct meshkv core;
static unsigned char memory[MESHKV_AXI_BUFFER_BYTES];
static uint16_t operands[MESHKV_AXI_MAX_HEADS * MESHKV_AXI_MAX_HEAD_DIM];
static float output[MESHKV_AXI_MAX_HEADS * MESHKV_AXI_MAX_HEAD_DIM];

static uint32_t read_stand_in(void *device, uint32_t offset) {
    static const uint32_t values[] = {
        MESHKV_AXI_ID_VALUE, MESHKV_AXI_FORMAT_VERSION_VALUE, MESHKV_AXI_PARAMETERS_VALUE, 0, MESHKV_AXI_STATUS_DONE};
    return (void)device, offset < sizeof values ? values[offset / 4] : 0;
}

static void write_stand_in(void *device, uint32_t offset, uint32_t value) { (void)device, (void)offset, (void)value; }

static int store(void *device, uint64_t address, const void *data, size_t bytes) {
    return (void)device, (void)address, !memcpy(memory, data, bytes);
}

static int load(void *device, uint64_t address, void *data, size_t bytes) {
    return (void)device, (void)address, !memcpy(data, memory, bytes);
}

static void must(int error) {
    if (error) fprintf(stderr, "%s\n", meshkv_explain(&core, error)), exit(1);
}

int main(int count, char **arguments) {
    const uint32_t tokens = atol(arguments[1]), steps = atol(arguments[2]), layers = atol(arguments[3]);
    const struct meshkv_model model = {layers, MESHKV_AXI_MAX_HEADS, MESHKV_AXI_MAX_KV_HEADS, MESHKV_AXI_MAX_HEAD_DIM, 0};
    struct meshkv_access access = {NULL, read_stand_in, write_stand_in, store, load, NULL, 0, MESHKV_AXI_MEMORY_BYTES};
    if (count > 4) must(meshkv_connect(&access, arguments[4]));
    must(meshkv_open(&core, &access, &model));
    const int stream = meshkv_join(&core);

    /* Loading the context would take far longer than the steps, and no timing depends on it. */
    for (uint32_t layer = 0; layer < layers; layer++) core.streams[stream].tokens[layer] = tokens - steps;
    must(meshkv_load(&core, stream, 0, 0, operands, operands));

    const uint32_t cycles = access.read(access.device, MESHKV_AXI_BUSY_CYCLES_OFFSET);
    const clock_t start = clock();
    for (uint32_t n = 0; n < steps * layers; n++)
        must(meshkv_step(&core, n % layers, 0, 1, &stream, operands, operands, operands, output));
    printf("%g %u\n", (double)(clock() - start) / CLOCKS_PER_SEC / steps,
           (access.read(access.device, MESHKV_AXI_BUSY_CYCLES_OFFSET) - cycles) / steps);
    return 0;
}
