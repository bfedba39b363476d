/* What WebAssembly lacks of a C library. An instance holds one player, for as long as it lives. */
#include "runtime.h"

#define PAGE 65536
#define HEADER 16

/* New pages hold zeros, and cost the system nothing until they are written to. */
SELFPLAY_API void *calloc(size_t count, size_t size) {
    const size_t first = __builtin_wasm_memory_grow(0, (count * size + PAGE - 1) / PAGE);
    return first == SIZE_MAX ? NULL : (void *)(first * PAGE);
}

/* A block's size is a power of two, which its header gives. Each size has a list of free ones. */
static void *free_blocks[32];

void *malloc(size_t size) {
    const int power = 32 - __builtin_clz(size + HEADER - 1);
    const size_t whole = (size_t)1 << power;
    if (!free_blocks[power]) {
        char *page = calloc(1, whole);
        if (!page) return NULL;
        for (size_t at = 0; at < PAGE; at += whole) page[at] = power, free(page + at + HEADER);
    }
    void **block = free_blocks[power];
    free_blocks[power] = block[1];
    return (char *)block + HEADER;
}

void free(void *memory) {
    if (!memory) return;
    void **block = (void **)((char *)memory - HEADER), **list = &free_blocks[(int)*(char *)block];
    block[1] = *list, *list = block;
}

/* LLVM calls this to see whether a product of 64 bits overflows. Without the volatile, it would
 * recognise the halves as one wide product, and have this call itself. */
typedef unsigned __int128 wide;
wide __multi3(wide a, wide b) {
    const uint64_t x = a, y = b, x0 = (uint32_t)x, x1 = x >> 32, y1 = y >> 32;
    volatile const uint64_t y0 = (uint32_t)y;
    const uint64_t middle = x1 * y0 + (x0 * y0 >> 32), other = x0 * y1 + (uint32_t)middle;
    const uint64_t high = x1 * y1 + (middle >> 32) + (other >> 32);
    return (wide)(high + (uint64_t)(a >> 64) * y + (uint64_t)(b >> 64) * x) << 64 | x * y;
}
