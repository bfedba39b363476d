/* A matrix product with its vectors along the rows, which serves all three products of training.
 *
 * forward.c gives each row of the batch a lane, but a weight's gradient sums over those rows.
 */
#include <stddef.h>

#include "vectors.h"

/* A tile's ROWS x SPAN sums stay in registers, beside SPAN vectors and one number. */
#define ROWS 6
#if LANES == 16 || defined(__aarch64__)
#define SPAN 4
#else
#define SPAN 2
#endif
#define BAND (SPAN * LANES)

#define AT(pointer) (*(floats *)(pointer))

/* c = a b, or c += a b. `rows` is even, and `b` and `c` are whole aligned vectors. */
typedef struct {
    ptrdiff_t rows, columns, depth;
    const float *a, *b;
    float *c;
    ptrdiff_t a_row, a_step, c_row;
    ptrdiff_t b_row; /* 0 if `b` is packed, as [band][depth][the band's columns]. */
    int adds;
    const float *next, *next_end; /* What the caller needs next, to be fetched meanwhile. */
} Product;

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* `rows` and `span` are constants wherever this is inlined. */
INLINE void tile(Product *p, ptrdiff_t row, ptrdiff_t column, int rows, int span) {
    const ptrdiff_t a_row = p->a_row, a_step = p->a_step, c_row = p->c_row;
    const ptrdiff_t b_row = p->b_row ? p->b_row : span * LANES;
    const ptrdiff_t pace = p->next < p->next_end ? 32 : 0; /* Bytes a step. */
    const float *a = p->a + row * a_row, *b = p->b + column * (p->b_row ? 1 : p->depth);
    float *c = p->c + row * c_row + column;
    uintptr_t next = (uintptr_t)p->next;
    floats sum[ROWS][SPAN];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < span; v++) {
            sum[r][v] = (floats){0};
            __builtin_prefetch(c + r * c_row + v * LANES);
        }
    ptrdiff_t steps = p->depth;
    do {
        __builtin_prefetch((const void *)next, 0, 2);
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < span; v++) sum[r][v] += AT(b + v * LANES) * a[r * a_row];
        a += a_step, b += b_row, next += pace;
    } while (--steps);
    p->next = (const float *)next;
    const int adds = p->adds;
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < span; v++) {
            float *to = c + r * c_row + v * LANES;
            AT(to) = adds ? AT(to) + sum[r][v] : sum[r][v];
        }
}

INLINE void band(Product *p, ptrdiff_t column, int span) {
    ptrdiff_t row = 0;
    for (; row + ROWS <= p->rows; row += ROWS) tile(p, row, column, ROWS, span);
    if (p->rows - row == 4) tile(p, row, column, 4, span);
    if (p->rows - row == 2) tile(p, row, column, 2, span);
}

static __attribute__((noinline)) void multiply(Product *p) {
    ptrdiff_t column = 0;
    for (; column + BAND <= p->columns; column += BAND) band(p, column, SPAN);
#if LANES == 16 /* With fewer lanes, every multiple of 16 is whole bands. */
    if (p->columns - column == 3 * LANES) band(p, column, 3);
    if (p->columns - column == 2 * LANES) band(p, column, 2);
    if (p->columns - column == LANES) band(p, column, 1);
#endif
}

/* Packs a `b` whose entry (k, n) is from[k * step + n * across], with zeros from `filled` on. */
static void pack(float *to, const float *from, ptrdiff_t depth, ptrdiff_t columns,
                 ptrdiff_t filled, ptrdiff_t step, ptrdiff_t across) {
    for (ptrdiff_t n = 0; n < columns; n += LANES) {
        const ptrdiff_t first = n / BAND * BAND, width = least(BAND, columns - first);
        float *out = to + first * depth + n - first;
        for (ptrdiff_t k = 0; k < depth; k++, out += width) {
            if (across == 1 && n + LANES <= filled) {
                __builtin_memcpy(out, from + k * step + n, sizeof(floats));
                continue;
            }
            AT(out) = (floats){0};
            for (ptrdiff_t i = 0, end = least(LANES, filled - n); i < end; i++)
                out[i] = from[k * step + (n + i) * across];
        }
    }
}
