/* Text from a packed model, through the C driver.
 *
 *   kvloom pack HuggingFaceTB/SmolLM2-135M --prompt "Once upon a time"
 *   kvloom generate meshkv --config build/pack/core.toml
 *   make -C build/generate/driver PROGRAM=$PWD/examples/generate.c
 *   build/generate/driver/generate build/pack 4
 *
 * The arguments are the packed folder, how many tokens to generate, and the prompt's tokens if they
 * are not the packed test prompt. That runs against the RTL in Verilator. With DEVICE=uio or
 * DEVICE=xdma it runs on a board, and the variable MESHKV_DEVICE can name one. */
#include <stdio.h>
#include <stdlib.h>

#include "meshkv_text.h"

static struct meshkv_text text;

static void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

static int must(const char *what, int result) {
    if (result < 0) fail(what, meshkv_explain(&text.core, result));
    return result;
}

static uint32_t number(const char *word) {
    char *end;
    const unsigned long long value = strtoull(word, &end, 10);
    if (*end || end == word || value > UINT32_MAX) fail(word, "expected a whole number");
    return (uint32_t)value;
}

static FILE *open_in(const char *folder, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, "cannot be read; give the folder from `kvloom pack`");
    return file;
}

static int next_bytes(void *file, void *data, size_t bytes) { return fread(data, 1, bytes, file) != bytes; }

static void *load_model(const char *folder, const struct meshkv_access *access) {
    FILE *program = open_in(folder, "model.program"), *image = open_in(folder, "model.image");
    const long bytes = fseek(program, 0, SEEK_END) ? -1 : ftell(program);
    void *contents = bytes < 0 ? NULL : malloc((size_t)bytes + 1);
    rewind(program);
    if (!contents || next_bytes(program, contents, (size_t)bytes)) fail("model.program", "cannot be read");
    must("model.program", meshkv_text_open(&text, access, contents, (size_t)bytes));
    must("model.image", meshkv_text_load(&text, next_bytes, image));
    fclose(program);
    fclose(image);
    return contents;
}

static void check_layers(void) {
    uint32_t stage;
    char where[32];
    const int error = meshkv_text_check(&text, &stage);
    if (error == MESHKV_DIFFERS) snprintf(where, sizeof where, "layer %u", stage - 1);
    must(error != MESHKV_DIFFERS ? "the test prompt" : !stage ? "the embedding" : stage > text.layers ? "the head" : where,
         error);
    fprintf(stderr, "all %u layers and the head have their known-good checksums\n", text.layers);
}

static void show(uint32_t token) {
    size_t bytes;
    const char *piece = meshkv_text_piece(&text, token, &bytes);
    fwrite(piece, 1, bytes, stdout);
    fflush(stdout);
}

int main(int count, char **arguments) {
    static uint32_t tokens[MESHKV_AXI_MAX_TOKENS + 1];
    struct meshkv_access access;
    if (count < 3) fail("usage", "generate FOLDER TOKENS [ID ...]");
    const uint32_t wanted = number(arguments[2]);
    if (meshkv_connect(&access, getenv("MESHKV_DEVICE"))) {
        perror("cannot reach the core");
        return 1;
    }
    void *program = load_model(arguments[1], &access);
    const uint32_t given = (uint32_t)count - 3, prompt = given ? given : text.test_tokens;
    if ((uint64_t)prompt + wanted > MESHKV_AXI_MAX_TOKENS + 1) must("the prompt and the new tokens", MESHKV_TOO_LONG);
    for (uint32_t i = 0; i < prompt; i++) tokens[i] = given ? number(arguments[3 + i]) : meshkv_text_test_token(&text, i);
    check_layers();

    const int stream = must("a stream", meshkv_join(&text.core));
    must("the prompt", meshkv_text_feed(&text, stream, tokens, prompt - 1));
    for (uint32_t i = 0; i < prompt; i++) show(tokens[i]);
    uint32_t length = prompt;
    while (length < prompt + wanted) {
        must("a token", meshkv_text_generate(&text, 1, &stream, &tokens[length - 1], 1, &tokens[length]));
        show(tokens[length]);
        if (meshkv_text_ends(&text, tokens[length++])) break;
    }
    printf("\n");
    fflush(stdout);
    fprintf(stderr, "new tokens:");
    for (uint32_t i = prompt; i < length; i++) fprintf(stderr, " %u", tokens[i]);
    fprintf(stderr, "\n");
    meshkv_disconnect(&access);
    free(program);
    return 0;
}
