/* Two streams with a common prompt, in one run, while the memory fails now and then. */
#include <assert.h>
#include <stdio.h>

#include "meshkv_text.h"

long meshkv_fail_after(void *device, long beats);
static struct meshkv_text text;

static int next_bytes(void *file, void *data, size_t bytes) { return fread(data, 1, bytes, file) != bytes; }

static int (*true_load)(void *, uint64_t, void *, size_t);
static int folded_load(void *device, uint64_t address, void *data, size_t bytes) {
    return true_load(device, address - (address - text.core.first_share) / text.core.share_bytes * text.core.share_bytes,
                     data, bytes);
}

int main(int count, char **arguments) {
    static unsigned char program[1 << 16];
    static float logits[MESHKV_AXI_SEATS][300], state[64];
    const uint32_t prompt[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, last[] = {11, 40}, unknown = 270;
    uint32_t picked[4][2];
    struct meshkv_access access, small;
    assert(count == 3 && !meshkv_connect(&access, NULL));
    const size_t bytes = fread(program, 1, sizeof program, fopen(arguments[1], "rb"));
    small = access;
    small.bytes = 2 * (2 * MESHKV_AXI_BUFFER_BYTES + MESHKV_AXI_FRAME_BYTES + 4096);
    assert(meshkv_text_open(&text, &small, program, bytes) == MESHKV_NO_MEMORY);
    small = access;
    true_load = access.load;
    small.load = folded_load;
    assert(!meshkv_text_open(&text, &small, program, bytes));
    assert(meshkv_text_load(&text, next_bytes, fopen(arguments[2], "rb")) == MESHKV_BAD_MEMORY);
    assert(meshkv_text_feed(&text, meshkv_join(&text.core), prompt, 1) == MESHKV_BAD_ARGUMENT);

    assert(!meshkv_text_open(&text, &access, program, bytes));
    assert(!meshkv_text_load(&text, next_bytes, fopen(arguments[2], "rb")));
    int streams[] = {meshkv_join(&text.core), 0};
    assert(meshkv_text_feed(&text, streams[0], &unknown, 1) == MESHKV_BAD_ARGUMENT);
    meshkv_fail_after(access.device, 9000);
    assert(meshkv_text_feed(&text, streams[0], prompt, 10) < 0 && !meshkv_length(&text.core, streams[0], 1));
    assert(!meshkv_text_feed(&text, streams[0], prompt, 10));
    assert(meshkv_text_generate(&text, 2, streams, last, 1, *picked) == MESHKV_BAD_ARGUMENT);
    streams[1] = meshkv_fork(&text.core, streams[0], 10);
    assert(meshkv_length(&text.core, streams[1], 0) == 8);
    assert(meshkv_text_generate(&text, 2, streams, last, 23, *picked) == MESHKV_TOO_LONG);
    for (long beats = 0; beats < 12000; beats = 3 * beats + 50) {
        meshkv_fail_after(access.device, beats);
        assert(meshkv_text_generate(&text, 2, streams, last, 4, *picked) < 0);
    }
    assert(!meshkv_text_generate(&text, 2, streams, last, 4, *picked));
    for (uint32_t seat = 0; seat < 2; seat++) {
        assert(!meshkv_text_logits(&text, seat, logits[seat]) && !meshkv_text_state(&text, seat, 2, state));
        for (uint32_t token = 0; token < text.vocabulary; token++) assert(logits[seat][token] <= logits[seat][picked[3][seat]]);
        printf("%u %u %u %u\n", picked[0][seat], picked[1][seat], picked[2][seat], picked[3][seat]);
    }
    meshkv_disconnect(&access);
    return 0;
}
