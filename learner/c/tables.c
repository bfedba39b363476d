/* Training the layer of pattern tables. A step touches only the rows that its batch has read. */
#include <stddef.h>
#include <string.h>

#include "vectors.h"

#include "patterns.h"

typedef float eight __attribute__((vector_size(32), aligned(4)));
typedef int32_t eight_flags __attribute__((vector_size(32), aligned(4)));
#define EIGHT(pointer) (*(eight *)(pointer))

INLINE ptrdiff_t strip_of(ptrdiff_t left) { return left < LANES ? left : LANES; }

INLINE float sum_of(eight x) {
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
}

int strip_rows(void) { return LANES; }

/* Write the rows that the positions read, as [strip][cell][pattern][lane]. */
void find_all_rows(const Patterns *p, const float *features, int64_t count, floats *spare,
                   words *rows) {
    const ptrdiff_t inputs = p->plane_count * p->cells;
    words states[p->cells + 2];
    for (ptrdiff_t first = 0; first < count; first += LANES) {
        into_lanes(features + first * inputs, strip_of(count - first), inputs, spare);
        read_states(p, spare, states);
        for (ptrdiff_t cell = 0; cell < p->cells; cell++, rows += p->patterns)
            find_rows(p, states, cell, rows);
    }
}

/* Write each cell's channels, and its logit if it has one. */
void look_up(const Patterns *p, const float *features, int64_t count, const uint32_t *rows,
             float *out, float *logits) {
    const ptrdiff_t cells = p->cells, channels = p->channels, planes = p->plane_count;
    const ptrdiff_t each = p->patterns * LANES;
    const float *table = p->table;
    for (ptrdiff_t first = 0; first < count; first += LANES)
        for (ptrdiff_t cell = 0; cell < cells; cell++, rows += each) {
            const uint32_t *coming = cell + 1 < cells ? rows + each : rows;
            for (ptrdiff_t lane = 0; lane < strip_of(count - first); lane++) {
                const float *own = features + (first + lane) * planes * cells + cell;
                const ptrdiff_t place = (first + lane) * cells + cell;
                eight logit = {0};
                for (ptrdiff_t c = 0; c < channels; c += 8) {
                    eight sum = EIGHT(p->planes + planes * channels + c);
                    for (ptrdiff_t plane = 0; plane < planes; plane++)
                        sum += own[plane * cells] * EIGHT(p->planes + plane * channels + c);
                    for (ptrdiff_t at = lane; at < each; at += LANES) {
                        __builtin_prefetch(table + coming[at] + c);
                        sum += EIGHT(table + rows[at] + c);
                    }
                    sum = (eight)((eight_flags)sum & ~(sum < 0));
                    EIGHT(out + place * channels + c) = sum;
                    if (p->policy) logit += sum * EIGHT(p->policy + c);
                }
                if (p->policy) logits[place] = sum_of(logit);
            }
        }
}

/* From the gradients of `out` and of the logits, write those of the sums before the ReLU, and add
 * to those of `planes` and of `policy`. */
void look_back(const Patterns *p, const float *features, int64_t count, const float *out,
               const float *d_out, const float *d_logits, float *d_sums, float *d_planes,
               float *d_policy) {
    const ptrdiff_t cells = p->cells, channels = p->channels, planes = p->plane_count;
    for (ptrdiff_t row = 0; row < count; row++)
        for (ptrdiff_t c = 0; c < channels; c += 8) {
            const ptrdiff_t first = row * cells * channels + c;
            eight bias = {0}, policy = {0};
            for (ptrdiff_t cell = 0, at = first; cell < cells; cell++, at += channels) {
                eight d = EIGHT(d_out + at);
                if (p->policy) {
                    d += d_logits[row * cells + cell] * EIGHT(p->policy + c);
                    policy += d_logits[row * cells + cell] * EIGHT(out + at);
                }
                bias += EIGHT(d_sums + at) = (eight)((eight_flags)d & (EIGHT(out + at) > 0));
            }
            for (ptrdiff_t plane = 0; plane < planes; plane++) {
                const float *own = features + (row * planes + plane) * cells;
                eight sum = {0};
                for (ptrdiff_t cell = 0; cell < cells; cell++)
                    sum += own[cell] * EIGHT(d_sums + first + cell * channels);
                EIGHT(d_planes + plane * channels + c) += sum;
            }
            EIGHT(d_planes + planes * channels + c) += bias;
            if (p->policy) EIGHT(d_policy + c) += policy;
        }
}

/* Add each cell's gradient to the rows that it read. */
void scatter(const Patterns *p, const uint32_t *rows, int64_t count, const float *d_sums,
             float *d_table) {
    const ptrdiff_t cells = p->cells, channels = p->channels, each = p->patterns * LANES;
    for (ptrdiff_t first = 0; first < count; first += LANES)
        for (ptrdiff_t cell = 0; cell < cells; cell++, rows += each) {
            const uint32_t *coming = cell + 1 < cells ? rows + each : rows;
            for (ptrdiff_t lane = 0; lane < strip_of(count - first); lane++)
                for (ptrdiff_t c = 0; c < channels; c += 8) {
                    const eight d = EIGHT(d_sums + ((first + lane) * cells + cell) * channels + c);
                    for (ptrdiff_t at = lane; at < each; at += LANES) {
                        __builtin_prefetch(d_table + coming[at] + c, 1);
                        EIGHT(d_table + rows[at] + c) += d;
                    }
                }
        }
}

/* `RowRms.update`, on the rows that have a gradient. */
void update_rows(float *table, const float *gradient, float *squares, int64_t rows,
                 int64_t channels, float rate, float kept, float memory) {
    enum { BLOCK = 256 };
    for (ptrdiff_t first = 0; first < rows; first += BLOCK) {
        /* They are listed first, since a branch on each row could not be predicted. */
        ptrdiff_t touched[BLOCK], count = 0;
        float sums[BLOCK];
        for (ptrdiff_t row = first; row < rows && row < first + BLOCK; row++) {
            eight sum = {0};
            for (ptrdiff_t at = row * channels; at < (row + 1) * channels; at += 8)
                sum += EIGHT(gradient + at) * EIGHT(gradient + at);
            touched[count] = row, sums[count] = sum_of(sum);
            count += sums[count] != 0;
        }
        for (ptrdiff_t each = 0; each < count; each++) {
            const ptrdiff_t row = touched[each];
            squares[row] += (1 - memory) * (sums[each] / channels - squares[row]);
            const float stride = rate / __builtin_sqrtf(squares[row] + 1e-18f);
            for (ptrdiff_t at = row * channels; at < (row + 1) * channels; at += 8)
                EIGHT(table + at) = kept * EIGHT(table + at) - stride * EIGHT(gradient + at);
        }
    }
}
