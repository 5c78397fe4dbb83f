/* Makes the driver's calls that standard input names, a line at a time.
 *
 * A line's tensors follow it as bytes. The answer is the call's result on a line, and then its
 * output. Any other name, with a number, says how the next list is to go wrong. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "meshkv.h"

#define DIED -99

long meshkv_fail_after(void *device, long beats);

static struct meshkv core;
static struct meshkv_access real, spoiling;
static char spoil[16];
static unsigned long amount;
static jmp_buf death;

static int spoils(const char *kind) { return !strcmp(spoil, kind) && !(*spoil = 0); }

static void seal(unsigned char *header) {
    uint32_t crc = ~0u;
    for (int bit = 0; bit < 8 * 28; bit++)
        crc = crc >> 1 ^ ((crc ^ header[bit / 8] >> bit % 8) & 1 ? 0xEDB88320u : 0);
    crc = ~crc;
    memcpy(header + 28, &crc, sizeof crc);
}

static int store(void *device, uint64_t address, const void *data, size_t bytes) {
    static unsigned char list[MESHKV_AXI_BUFFER_BYTES];
    static const int top_bytes[] = {0, 1, 3, 5, 7, 9, 11, 15, 19};
    memcpy(list, data, bytes);
    if (spoils("flip")) list[amount / 8 % bytes] ^= 1 << amount % 8;
    if (spoils("garble"))
        for (size_t i = amount % bytes; i < bytes && i < amount % bytes + 40; i++) list[i] += 1 + rand() % 255;
    if (spoils("field")) {
        list[top_bytes[amount % 9]] |= 0x80;
        seal(list);
    }
    if (spoils("cut")) bytes = amount % (bytes - MESHKV_AXI_BEAT_BYTES);
    if (spoils("memory")) meshkv_fail_after(device, (long)amount);
    return real.store(device, address, list, bytes);
}

static void write_register(void *device, uint32_t offset, uint32_t value) {
    if (offset == MESHKV_AXI_LIST_BEATS_OFFSET && spoils("shorten")) value = amount % value;
    real.write(device, offset, value);
    if (offset == MESHKV_AXI_CONTROL_OFFSET && spoils("die")) {
        while (amount--) real.read(device, MESHKV_AXI_STATUS_OFFSET);
        longjmp(death, 1);
    }
}

static uint16_t *tensor(size_t vectors) {
    const size_t count = vectors * core.model.head_dim;
    uint16_t *numbers = malloc(count * sizeof *numbers + 1);
    if (fread(numbers, sizeof *numbers, count, stdin) != count) exit(2);
    return numbers;
}

static void step(const long *n, int count) {
    int streams[MESHKV_AXI_MAX_STREAMS + 1], result;
    for (int i = 0; i < count; i++) streams[i] = (int)n[3 + i];
    const size_t heads = (size_t)count * core.model.heads, kv_heads = n[2] * count * core.model.kv_heads;
    uint16_t *q = tensor(heads), *k = tensor(kv_heads), *v = tensor(kv_heads);
    float *output = malloc(heads * core.model.head_dim * sizeof *output + 1);
    if (setjmp(death))
        result = meshkv_recover(&core) ? MESHKV_STUCK : DIED;
    else
        result = meshkv_step(&core, n[0], n[1], count, streams, q, n[2] ? k : NULL, n[2] ? v : NULL, output);
    printf("%d %s\n", result, meshkv_explain(&core, result));
    if (!result) fwrite(output, sizeof *output, heads * core.model.head_dim, stdout);
    free(q), free(k), free(v), free(output);
}

static int call(const char *name, const long *n) {
    if (!strcmp(name, "open")) {
        const struct meshkv_model model = {n[0], n[1], n[2], n[3], n[4] / 65536.0};
        return meshkv_open(&core, &spoiling, &model);
    }
    if (!strcmp(name, "load")) {
        uint16_t *k = tensor(n[2] * core.model.kv_heads), *v = tensor(n[2] * core.model.kv_heads);
        const int result = meshkv_load(&core, n[0], n[1], n[2], k, v);
        return free(k), free(v), result;
    }
    if (!strcmp(name, "operand")) {
        const uint32_t bits = n[0];
        float value;
        return memcpy(&value, &bits, sizeof value), meshkv_operand(value);
    }
    if (!strcmp(name, "join")) return meshkv_join(&core);
    if (!strcmp(name, "fork")) return meshkv_fork(&core, n[0], n[1]);
    if (!strcmp(name, "leave")) return meshkv_leave(&core, n[0]);
    if (!strcmp(name, "length")) return meshkv_length(&core, n[0], n[1]);
    strcpy(spoil, name);
    amount = n[0];
    return 0;
}

int main(int count, char **arguments) {
    char line[256], name[16];
    if (meshkv_connect(&real, count > 1 ? arguments[1] : NULL)) return 2;
    spoiling = real;
    spoiling.store = store;
    spoiling.write = write_register;
    while (fgets(line, sizeof line, stdin)) {
        long n[16] = {0};
        int given = 0, used, at;
        if (sscanf(line, "%15s%n", name, &at) != 1) return 2;
        while (given < 16 && sscanf(line + at, "%ld%n", &n[given], &used) == 1) given++, at += used;
        if (!strcmp(name, "step")) {
            step(n, given - 3);
        } else {
            const int result = call(name, n);
            printf("%d %s\n", result, meshkv_explain(&core, result));
        }
        fflush(stdout);
    }
    meshkv_disconnect(&real);
    return 0;
}
