/* Two requests with a common prompt, decoded through the C driver and checked against plain C.
 *
 *   kvloom generate meshkv --mesh 2x1 --set payload_bits=64 --set head_dim=32 --set batch=2
 *   make -C build/generate/driver PROGRAM=$PWD/examples/decode.c
 *   build/generate/driver/decode
 *
 * That runs against the RTL in Verilator. With DEVICE=uio or DEVICE=xdma it runs on a board. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "meshkv.h"

enum { LAYERS = 2, HEADS = 4, KV_HEADS = 2, DIM = 24, PROMPT = 70, STEPS = 3, STREAMS = 2 };

static struct meshkv core;
static float keys[STREAMS][LAYERS][PROMPT + STEPS][KV_HEADS][DIM];
static float values[STREAMS][LAYERS][PROMPT + STEPS][KV_HEADS][DIM];

static int must(int result) {
    if (result >= 0) return result;
    fprintf(stderr, "%s\n", meshkv_explain(&core, result));
    exit(1);
}

/* Stands in for the rest of a model. Its numbers are exact in 16 bits. */
static void invent(float *numbers, uint16_t *operands, size_t count) {
    for (size_t i = 0; i < count; i++) {
        numbers[i] = (float)(rand() % 129 - 64) / 32;
        operands[i] = meshkv_operand(numbers[i]);
    }
}

static double error_of(int stream, int layer, int head, int tokens, const float *q, const float *got) {
    const int kv_head = head / (HEADS / KV_HEADS);
    double total = 0, sums[DIM] = {0}, worst = 0;
    for (int token = 0; token < tokens; token++) {
        const int owner = token < PROMPT ? 0 : stream;
        double dot = 0;
        for (int i = 0; i < DIM; i++) dot += q[i] * keys[owner][layer][token][kv_head][i];
        const double weight = exp(dot / sqrt(DIM));
        for (int i = 0; i < DIM; i++) sums[i] += weight * values[owner][layer][token][kv_head][i];
        total += weight;
    }
    for (int i = 0; i < DIM; i++) worst = isnan(got[i]) ? INFINITY : fmax(worst, fabs(got[i] - sums[i] / total));
    return worst;
}

int main(int count, char **arguments) {
    static uint16_t prompt_k[LAYERS][PROMPT * KV_HEADS * DIM], prompt_v[LAYERS][PROMPT * KV_HEADS * DIM];
    const struct meshkv_model model = {LAYERS, HEADS, KV_HEADS, DIM, 0};
    struct meshkv_access access;
    int streams[STREAMS];
    double worst = 0;
    if (meshkv_connect(&access, count > 1 ? arguments[1] : NULL)) {
        perror("cannot reach the core");
        return 1;
    }
    must(meshkv_open(&core, &access, &model));

    /* The first request loads the prompt. The second shares its whole blocks, and loads the rest. */
    streams[0] = must(meshkv_join(&core));
    for (int layer = 0; layer < LAYERS; layer++) {
        invent((float *)keys[0][layer], prompt_k[layer], PROMPT * KV_HEADS * DIM);
        invent((float *)values[0][layer], prompt_v[layer], PROMPT * KV_HEADS * DIM);
        must(meshkv_load(&core, streams[0], layer, PROMPT, prompt_k[layer], prompt_v[layer]));
    }
    streams[1] = must(meshkv_fork(&core, streams[0], PROMPT));
    const uint32_t shared = meshkv_length(&core, streams[1], 0), skip = shared * KV_HEADS * DIM;
    for (int layer = 0; layer < LAYERS; layer++)
        must(meshkv_load(&core, streams[1], layer, PROMPT - shared, prompt_k[layer] + skip, prompt_v[layer] + skip));

    for (int token = PROMPT; token < PROMPT + STEPS; token++) {
        for (int layer = 0; layer < LAYERS; layer++) {
            uint16_t q[STREAMS * HEADS * DIM], k[STREAMS * KV_HEADS * DIM], v[STREAMS * KV_HEADS * DIM];
            float queries[STREAMS * HEADS * DIM], output[STREAMS * HEADS * DIM];
            invent(queries, q, STREAMS * HEADS * DIM);
            for (int s = 0; s < STREAMS; s++) {
                invent((float *)keys[s][layer][token], k + s * KV_HEADS * DIM, KV_HEADS * DIM);
                invent((float *)values[s][layer][token], v + s * KV_HEADS * DIM, KV_HEADS * DIM);
            }
            must(meshkv_step(&core, layer, 0, STREAMS, streams, q, k, v, output));
            for (int n = 0; n < STREAMS * HEADS; n++)
                worst = fmax(worst, error_of(n / HEADS, layer, n % HEADS, token + 1, queries + n * DIM, output + n * DIM));
        }
    }
    printf("%u tokens shared, %u busy cycles, largest error %.1e\n", shared,
           access.read(access.device, MESHKV_AXI_BUSY_CYCLES_OFFSET), worst);
    meshkv_disconnect(&access);
    return worst < 0.1 ? 0 : 1; /* Which allows for a cache of 8 bits. */
}
