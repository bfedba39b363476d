/* What Numba's code calls and does not hold: arrays on the heap, a reshape, and a clock.
 *
 * Its sizes are 64 bits on every platform.
 */
#include "runtime.h"

#if defined(__wasm__)
__attribute__((import_name("now"))) double imported_now(void);
double now_in_milliseconds(void) { return imported_now(); }
#elif defined(_WIN32)
int QueryPerformanceCounter(int64_t *), QueryPerformanceFrequency(int64_t *);
double now_in_milliseconds(void) {
    int64_t ticks, rate;
    QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&rate);
    return 1e3 * ticks / rate;
}
#else
#ifdef __APPLE__
#define MONOTONIC 6
#else
#define MONOTONIC 1
#endif
int clock_gettime(int clock, long seconds_and_nanoseconds[2]);
double now_in_milliseconds(void) {
    long now[2];
    clock_gettime(MONOTONIC, now);
    return 1e3 * now[0] + now[1] / 1e6;
}
#endif

/* In microseconds, for the limit on a loop in the rules. */
int64_t numba_clock(void) { return 1e3 * now_in_milliseconds() + 1; }

int forward(const void *network, const float *features, int64_t rows, float *outputs);

int32_t numba_forward(int64_t network, int64_t features, int64_t rows, int64_t outputs) {
    return forward((void *)(uintptr_t)network, (float *)(uintptr_t)features, rows,
                   (float *)(uintptr_t)outputs);
}

/* Compiled code counts the references itself, and reads `data`. */
typedef void Destructor(void *data);
typedef struct {
    int64_t references;
    void *own;              /* Data that can grow, and is apart from this. */
    Destructor *destructor; /* Of the items of a list or a set. */
    void *data;
    int64_t size;
} MemInfo;

void *NRT_Allocate(int64_t size) { return (uint64_t)size < SIZE_MAX / 4 ? malloc(size) : NULL; }
void NRT_Free(void *memory) { free(memory); }

MemInfo *NRT_MemInfo_alloc_aligned(int64_t size, uint32_t alignment) {
    MemInfo *info = size < 0 ? NULL : NRT_Allocate(sizeof *info + size + alignment);
    if (!info) return NULL;
    const uintptr_t data = ((uintptr_t)(info + 1) + alignment - 1) & -(uintptr_t)alignment;
    *info = (MemInfo){.references = 1, .data = (void *)data, .size = size};
    return info;
}

MemInfo *NRT_MemInfo_alloc(int64_t size) { return NRT_MemInfo_alloc_aligned(size, 16); }

void *NRT_MemInfo_varsize_alloc(MemInfo *info, int64_t size) {
    info->size = size;
    return info->own = info->data = NRT_Allocate(size);
}

void *NRT_MemInfo_varsize_realloc(MemInfo *info, int64_t size) {
    void *old = info->data, *new = NRT_Allocate(size);
    if (!new) return NULL;
    __builtin_memcpy(new, old, size < info->size ? size : info->size);
    free(old);
    info->size = size;
    return info->own = info->data = new;
}

void NRT_MemInfo_varsize_free(MemInfo *info, void *data) {
    free(data);
    if (data == info->data) info->own = info->data = NULL;
}

MemInfo *NRT_MemInfo_new_varsize_dtor(int64_t size, Destructor *destructor) {
    MemInfo *info = NRT_MemInfo_alloc(0);
    if (!info) return NULL;
    info->destructor = destructor;
    if (NRT_MemInfo_varsize_alloc(info, size)) return info;
    free(info);
    return NULL;
}

MemInfo *NRT_MemInfo_new_varsize(int64_t size) { return NRT_MemInfo_new_varsize_dtor(size, NULL); }

void NRT_MemInfo_call_dtor(MemInfo *info) {
    if (info->destructor) info->destructor(info->data);
    if (info->own) free(info->own);
    free(info);
}

/* Numba reshapes only contiguous arrays, so the new strides follow from the new shape alone. */
int numba_attempt_nocopy_reshape(int64_t axes, const int64_t *shape, const int64_t *strides,
                                 int64_t new_axes, const int64_t *new_shape, int64_t *new_strides,
                                 int64_t itemsize, int is_fortran) {
    for (int64_t done = 0; done < new_axes; done++) {
        const int64_t axis = is_fortran ? done : new_axes - 1 - done;
        new_strides[axis] = itemsize;
        itemsize *= new_shape[axis];
    }
    return 1;
}
