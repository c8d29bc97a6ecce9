/* AMX's instructions in plain C, in place of src/backends/cpu/amx/instructions.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef union {
    uint8_t bytes[16][64];
    int8_t signed_bytes[16][64];
    uint16_t halves[16][32];
    uint32_t words[16][16];
    float floats[16][16];
} tile_data;

static _Thread_local tile_data tile_file[8];
static _Thread_local bool tiles_configured, tiles_reported;

static bool has_tiles(void) {
    return true;
}

static void configure_tiles(void) {
    if (!tiles_reported)
        fputs("the tiles ran\n", stderr);
    tiles_configured = tiles_reported = true;
    memset(tile_file, 0, sizeof tile_file);
}

static void release_tiles(void) {
    tiles_configured = false;
}

/* The processor faults on a tile that is not configured. */
static tile_data *tile_named(int number) {
    if (!tiles_configured)
        abort();
    return &tile_file[number];
}

static void load_tile(tile_data *tile, const void *from, int64_t stride) {
    for (int row = 0; row < 16; row++)
        memcpy(tile->bytes[row], (const char *)from + row * stride, 64);
}

static void store_tile(const tile_data *tile, void *to, int64_t stride) {
    for (int row = 0; row < 16; row++)
        memcpy((char *)to + row * stride, tile->bytes[row], 64);
}

static void multiply_byte_tiles(tile_data *sums, const tile_data *a, const tile_data *b) {
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 64; k++)
            for (int n = 0; n < 16; n++)
                sums->words[row][n] +=
                    (uint32_t)(a->bytes[row][k] * b->signed_bytes[k / 4][4 * n + k % 4]);
}

static float widen_half(uint16_t half) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)half << 16}, sizeof value);
    return value;
}

/* The processor sums the even and the odd products apart, and then adds them to the tile. */
static void multiply_bf16_tiles(tile_data *sums, const tile_data *a, const tile_data *b) {
    for (int row = 0; row < 16; row++) {
        float parts[32] = {0};
        for (int k = 0; k < 16; k++)
            for (int n = 0; n < 32; n += 2) {
                parts[n] += widen_half(a->halves[row][2 * k]) * widen_half(b->halves[k][n]);
                parts[n + 1] +=
                    widen_half(a->halves[row][2 * k + 1]) * widen_half(b->halves[k][n + 1]);
            }
        for (int n = 0; n < 16; n++)
            sums->floats[row][n] += parts[2 * n] + parts[2 * n + 1];
    }
}

#define LOAD_TILE(tile, from, bytes) load_tile(tile_named(tile), from, bytes)
#define STORE_TILE(tile, to, bytes) store_tile(tile_named(tile), to, bytes)
#define CLEAR_TILE(tile) memset(tile_named(tile), 0, sizeof(tile_data))
#define MULTIPLY_BYTE_TILES(sums, a, b)                                                            \
    multiply_byte_tiles(tile_named(sums), tile_named(a), tile_named(b))
#define MULTIPLY_BF16_TILES(sums, a, b)                                                            \
    multiply_bf16_tiles(tile_named(sums), tile_named(a), tile_named(b))
