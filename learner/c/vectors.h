/* What the forward pass needs from a processor: a vector, a tile size and dot products. */
#include <stdint.h>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif

/* A pointer takes eight bytes of a struct on every platform, so Python lays them all out alike. */
#define SLOT __attribute__((aligned(8)))

#define INLINE static inline __attribute__((always_inline))

/* Clang accepts GCC's pragma too, but then keeps a tile's sums in memory, at a sixth the speed. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif

/* A tile's TILE x PANEL sums stay in registers, beside TILE inputs and one weight. */
#if defined(__AVX512F__) && defined(__AVX512BW__)
#define LANES 16
#define PANEL 8
#elif defined(__AVX__)
#define LANES 8
#define PANEL 4
#elif defined(__aarch64__) && !defined(ONE_LAYOUT) /* An export's weights suit every platform. */
#define LANES 4
#define PANEL 8
#else
#define LANES 4
#define PANEL 4
#endif
#define TILE 3

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));

/* Gives `b` where it is not a number, so that a broken network does not look like a quiet one. */
INLINE floats larger(floats a, floats b) {
#if LANES == 16
    return _mm512_max_ps(a, b);
#elif LANES == 8
    return _mm256_max_ps(a, b);
#elif defined(__aarch64__)
    return vmaxq_f32(a, b);
#elif defined(__wasm_simd128__)
    return (floats)wasm_f32x4_pmax((v128_t)b, (v128_t)a);
#else
    ints first = a > b;
    return (floats)(((ints)a & first) | ((ints)b & ~first));
#endif
}

/* `dot` adds to each lane the four products of its activation bytes, 0 to LEVELS, and its signed
 * weight bytes. VNNI is written in assembly because GCC surrounds the intrinsic with copies. */
#if LANES == 16 && defined(__AVX512VNNI__)
#define INT8_NAME "AVX-512 VNNI"
#define LEVELS 255
INLINE ints dot(ints sum, ints x, ints w) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}
#elif LANES == 8 && defined(__AVXVNNI__)
#define INT8_NAME "AVX-VNNI"
#define LEVELS 255
INLINE ints dot(ints sum, ints x, ints w) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
    return sum;
}
/* Without VNNI two products meet in 16 bits: 2 x 127 x 127 fits, and 2 x 255 x 127 does not. */
#elif LANES == 16
#define INT8_NAME "AVX-512"
#define LEVELS 127
INLINE ints dot(ints sum, ints x, ints w) {
    __m512i pairs = _mm512_maddubs_epi16((__m512i)x, (__m512i)w);
    sum += (ints)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
    return sum;
}
#elif defined(__AVX2__)
#define INT8_NAME "AVX2"
#define LEVELS 127
#define INT8_TILE 2 /* The pairs and the ones take two of the sixteen registers. */
INLINE ints dot(ints sum, ints x, ints w) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)x, (__m256i)w);
    sum += (ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    return sum;
}
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#define INT8_NAME "NEON dot product"
#define LEVELS 127 /* The instruction takes both sides as signed. */
INLINE ints dot(ints sum, ints x, ints w) {
    return (ints)vdotq_s32((int32x4_t)sum, (int8x16_t)x, (int8x16_t)w);
}
#elif defined(__aarch64__)
#define INT8_NAME "NEON"
#define LEVELS 127
INLINE ints dot(ints sum, ints x, ints w) {
    int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)x), vget_low_s8((int8x16_t)w));
    int16x8_t pairs = vpaddq_s16(low, vmull_high_s8((int8x16_t)x, (int8x16_t)w));
    return (ints)vpadalq_s16((int32x4_t)sum, pairs);
}
#elif defined(__SSSE3__) && LANES == 4
#define INT8_NAME "SSSE3"
#define LEVELS 127
#define INT8_TILE 2
INLINE ints dot(ints sum, ints x, ints w) {
    return sum + (ints)_mm_madd_epi16(_mm_maddubs_epi16((__m128i)x, (__m128i)w), _mm_set1_epi16(1));
}
#elif defined(__wasm_relaxed_simd__)
#define INT8_NAME "relaxed WebAssembly SIMD"
#define LEVELS 127 /* With no more, every engine gives the same sum. */
#define INT8_TILE 2
INLINE ints dot(ints sum, ints x, ints w) {
    return wasm_i32x4_relaxed_dot_i8x16_i7x16_add(w, x, sum);
}
#elif defined(__wasm_simd128__)
#define INT8_NAME "WebAssembly SIMD"
#define LEVELS 127
#define INT8_TILE 2
INLINE ints dot(ints sum, ints x, ints w) {
    sum += wasm_i32x4_dot_i16x8(x & 0x00FF00FF, wasm_i16x8_shr(wasm_i16x8_shl(w, 8), 8));
    return sum + wasm_i32x4_dot_i16x8(wasm_u16x8_shr(x, 8), wasm_i16x8_shr(w, 8));
}
#else
#define INT8_NAME ""
#define LEVELS 0
INLINE ints dot(ints sum, ints x, ints w) { return (void)x, (void)w, sum; }
#endif

/* `dot_bfloat16` adds two products to each lane of `sum`, which holds the bits of floats. */
#if LANES == 16 && defined(__AVX512BF16__)
#define BFLOAT16_NAME "AVX-512 BF16"
INLINE ints dot_bfloat16(ints sum, ints x, ints w) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}
#else
#define BFLOAT16_NAME ""
INLINE ints dot_bfloat16(ints sum, ints x, ints w) { return (void)x, (void)w, sum; }
#endif

#ifndef INT8_TILE
#define INT8_TILE TILE
#endif

#if LANES == 16
#define FLOAT32_NAME "AVX-512"
#elif defined(__AVX2__)
#define FLOAT32_NAME "AVX2"
#elif defined(__aarch64__)
#define FLOAT32_NAME "NEON"
#else
#define FLOAT32_NAME "portable"
#endif
