/* A network's whole forward pass, a few dozen rows at a time so that they never leave the cache.
 *
 * Each row of the batch has one lane of a vector to itself. A "strip" is LANES rows, stored as one
 * vector a feature. LayerNorm and quantisation then need no sums across lanes, and no row can
 * touch another. The weights are laid out by native.py. An export builds this with no C library's
 * headers.
 */
#include <stddef.h>

#include "vectors.h"

#include "patterns.h"

#define EPSILON 1e-5f

/* Enough rows to repay a trip through the weights, few enough to stay in the cache. */
#define MOST_STRIPS (48 / LANES)

enum { FLOAT32, BFLOAT16, INT8 };

/* The vectors are padded with zeros to whole panels. A layer that feeds a LayerNorm has been
 * centred, so the mean of its outputs is already zero. */
typedef struct {
    SLOT const void *weights; /* [panel][word][PANEL], where a word is 32 bits of inputs */
    SLOT const float *step;   /* The size of a column's unit, in a layer of integers. */
    SLOT const float *bias, *gain, *shift; /* The last two are null if no LayerNorm follows. */
    int64_t inputs, outputs, precision;
} Layer;

typedef struct {
    SLOT const Layer *layers; /* The projection, two for each block, then two for each head. */
    SLOT const Patterns *patterns; /* What comes before the projection, or null. */
    int64_t inputs, blocks, heads, outputs, widest;
} Network;

/* The rows in hand. Strip s of any buffer starts at s * stride. */
typedef struct {
    ptrdiff_t strips, stride;
    ints *packed;                /* The input of the next layer, unless that is in float32. */
    floats step[MOST_STRIPS];    /* The size of a row's unit, if `packed` has integers. */
    floats squares[MOST_STRIPS]; /* A row's sum of squares over the last layer's outputs. */
} Group;

int panel_width(void) { return PANEL; }
int strip_rows(void) { return LANES; }
int group_rows(void) { return MOST_STRIPS * LANES; }
const char *float32_instructions(void) { return FLOAT32_NAME; }
const char *bfloat16_instructions(void) { return BFLOAT16_NAME; }
const char *int8_instructions(void) { return INT8_NAME; }

INLINE ptrdiff_t padded(ptrdiff_t width) { return (width + PANEL - 1) / PANEL * PANEL; }
INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* Wide networks stream their weights from the last cache level, faster than it guesses ahead. */
INLINE void fetch_ahead(const void *weights) {
    __builtin_prefetch((const void *)((uintptr_t)weights + 4096), 0, 2);
}

/* A panel's first `span` columns for `tile` strips. Both are constants wherever this is inlined. */
INLINE void float32_tile(const Layer *layer, Group *group, const floats *in, floats *out,
                         ptrdiff_t column, ptrdiff_t strip, int tile, int span) {
    const ptrdiff_t depth = layer->inputs, stride = group->stride;
    const float *w = (const float *)layer->weights + column * depth, *bias = layer->bias + column;
    floats sum[TILE][PANEL];
    in += strip * stride, out += strip * stride + column;
    UNROLLED for (int t = 0; t < tile; t++)
        UNROLLED for (int c = 0; c < span; c++) sum[t][c] = bias[c] - (floats){0};
    for (const floats *end = in + depth; in < end; in++, w += PANEL) {
        fetch_ahead(w);
        UNROLLED for (int c = 0; c < span; c++)
            UNROLLED for (int t = 0; t < tile; t++) sum[t][c] += in[t * stride] * w[c];
    }
    UNROLLED for (int t = 0; t < tile; t++) {
        floats squares = group->squares[strip + t];
        UNROLLED for (int c = 0; c < span; c++) {
            out[t * stride + c] = sum[t][c];
            squares += sum[t][c] * sum[t][c];
        }
        group->squares[strip + t] = squares;
    }
}

/* Adds the products of a word of inputs and a word of a column's weights. */
INLINE ints accumulate(ints sum, ints in, ints w, int precision) {
    return precision == BFLOAT16 ? dot_bfloat16(sum, in, w) : dot(sum, in, w);
}

/* A tile in fewer bits. `precision` too is a constant wherever it is an argument. */
INLINE void packed_tile(const Layer *layer, Group *group, floats *out, ptrdiff_t column,
                        ptrdiff_t strip, int tile, int precision) {
    const ptrdiff_t depth = padded(layer->inputs) / (precision == BFLOAT16 ? 2 : 4);
    const ptrdiff_t stride = group->stride;
    const int32_t *w = (const int32_t *)layer->weights + column * depth;
    const float *step = layer->step + column, *bias = layer->bias + column;
    const ints *in = group->packed + strip * stride, *end = in + depth;
    ints sum[TILE][PANEL];
    out += strip * stride + column;
    UNROLLED for (int t = 0; t < tile; t++)
        UNROLLED for (int c = 0; c < PANEL; c++) sum[t][c] = (ints){0};
    do {
        fetch_ahead(w);
        UNROLLED for (int c = 0; c < PANEL; c++)
            UNROLLED for (int t = 0; t < tile; t++)
                sum[t][c] = accumulate(sum[t][c], in[t * stride], w[c] + (ints){0}, precision);
        w += PANEL;
    } while (++in < end);
    UNROLLED for (int t = 0; t < tile; t++) {
        floats squares = group->squares[strip + t], row_step = group->step[strip + t];
        UNROLLED for (int c = 0; c < PANEL; c++) {
            floats y = (floats)sum[t][c];
            if (precision != BFLOAT16)
                y = __builtin_convertvector(sum[t][c], floats) * row_step * step[c];
            out[t * stride + c] = y += bias[c];
            squares += y * y;
        }
        group->squares[strip + t] = squares;
    }
}

INLINE void tile_of(const Layer *layer, Group *group, const floats *in, floats *out,
                    ptrdiff_t column, ptrdiff_t strip, int tile, int precision) {
    /* For AMD, GCC does not fuse a loop's only multiply-add, and a row's last bit would depend on
     * its batch. So a single strip takes a column of padding along. */
    const int lone_value = layer->outputs == 1 && !layer->gain, span = tile == 1 ? 2 : 1;
    if (precision != FLOAT32) packed_tile(layer, group, out, column, strip, tile, precision);
    else if (lone_value) float32_tile(layer, group, in, out, column, strip, tile, span);
    else float32_tile(layer, group, in, out, column, strip, tile, PANEL);
}

INLINE void tiles(const Layer *layer, Group *group, const floats *in, floats *out, int precision) {
    const ptrdiff_t strips = group->strips;
    const int tile = precision == INT8 ? INT8_TILE : TILE;
    for (ptrdiff_t column = 0; column < layer->outputs; column += PANEL) {
        ptrdiff_t s = 0;
        for (; s + tile <= strips; s += tile)
            tile_of(layer, group, in, out, column, s, tile, precision);
        if (strips - s == 2) tile_of(layer, group, in, out, column, s, 2, precision);
        if (strips - s == 1) tile_of(layer, group, in, out, column, s, 1, precision);
    }
}

/* Only a float32 layer reads `in`. The others read what the group has packed. */
static void linear(const Layer *layer, Group *group, const floats *in, floats *out) {
    __builtin_memset(group->squares, 0, group->strips * sizeof(floats));
    if (layer->precision == INT8) tiles(layer, group, in, out, INT8);
    else if (layer->precision == BFLOAT16) tiles(layer, group, in, out, BFLOAT16);
    else tiles(layer, group, in, out, FLOAT32);
}

/* Two activations as bfloat16, each rounded to its upper 16 bits. */
INLINE ints halve(floats first, floats second) {
    return (ints)(((words)first + 0x8000) >> 16 | (((words)second + 0x8000) & 0xFFFF0000));
}

/* Activations are never negative, so each row spreads 0 to its own peak over all the levels. */
INLINE void quantise(Group *group, ptrdiff_t strip, const floats *x, ptrdiff_t width, floats peak) {
    const floats scale = (float)LEVELS / peak;
    ints *bytes = group->packed + strip * group->stride;
    group->step[strip] = 1.0f / scale;
    for (ptrdiff_t i = 0; i < width; i += 4) {
        words level[4];
        /* Adding 2^23 rounds to a whole number and leaves it in the float's lowest byte. */
        UNROLLED for (int j = 0; j < 4; j++) level[j] = (words)(x[i + j] * scale + 0x1p23f);
        *bytes++ = (ints)((level[0] & 255) | level[1] << 8 | level[2] << 16 | level[3] << 24);
    }
}

/* out = ReLU(LayerNorm(in) + what `out` held, if `residual`), packed for a layer of `precision`. */
INLINE void activate(const Layer *layer, Group *group, const floats *in, floats *out, int residual,
                     int precision) {
    const ptrdiff_t width = padded(layer->outputs);
    const float *gain = layer->gain, *shift = layer->shift;
    floats scales[MOST_STRIPS];
    for (ptrdiff_t s = 0; s < group->strips; s++) {
        floats variance = group->squares[s] * (1.0f / layer->outputs) + EPSILON, deviation;
        for (int lane = 0; lane < LANES; lane++) deviation[lane] = __builtin_sqrtf(variance[lane]);
        scales[s] = 1.0f / deviation;
    }
    for (ptrdiff_t s = 0; s < group->strips; s++, in += group->stride, out += group->stride) {
        /* A row of zeros must not be divided by its peak. */
        floats scale = scales[s], peak = 1e-20f - (floats){0};
        ints *packed = group->packed + s * group->stride;
        for (ptrdiff_t i = 0; i < width; i += 4) {
            floats y[4];
            UNROLLED for (int j = 0; j < 4; j++) {
                y[j] = in[i + j] * scale * gain[i + j] + shift[i + j];
                if (residual) y[j] += out[i + j];
                out[i + j] = y[j] = larger((floats){0}, y[j]);
            }
            if (precision == BFLOAT16) {
                packed[i / 2] = halve(y[0], y[1]);
                packed[i / 2 + 1] = halve(y[2], y[3]);
            }
            if (precision == INT8)
                peak = larger(peak, larger(larger(y[0], y[1]), larger(y[2], y[3])));
        }
        if (precision == INT8) quantise(group, s, out, width, peak);
    }
}

static void load_rows(const Group *group, const float *rows, ptrdiff_t count, ptrdiff_t width,
                      floats *to) {
    for (ptrdiff_t row = 0; row < count; row += LANES, to += group->stride)
        into_lanes(rows + row * width, least(LANES, count - row), width, to);
}

static void store_rows(const Group *group, const floats *from, ptrdiff_t count, ptrdiff_t width,
                       float *rows, ptrdiff_t row_length) {
    for (ptrdiff_t row = 0; row < count; row++, rows += row_length) {
        const float *lane = (const float *)(from + row / LANES * group->stride) + row % LANES;
        for (ptrdiff_t i = 0; i < width; i++) rows[i] = lane[i * LANES];
    }
}

typedef int16_t Entries __attribute__((vector_size(16), aligned(2), may_alias));

/* For one strip, sum each cell's rows as [cell][eight channels][lane]. No sum can overflow. */
INLINE void sum_rows(const Patterns *p, const words *states, ptrdiff_t count, Entries *sums,
                     ptrdiff_t patterns) {
    const int16_t *table = p->table;
    words rows[2][patterns];
    find_rows(p, states, 0, rows[0]);
    for (ptrdiff_t cell = 0; cell < p->cells; cell++) {
        const uint32_t *found = (const uint32_t *)rows[cell & 1];
        if (cell + 1 < p->cells) find_rows(p, states, cell + 1, rows[~cell & 1]);
        for (ptrdiff_t c = 0; c < p->channels; c += 8, sums += LANES)
            for (ptrdiff_t lane = 0; lane < count; lane++) {
                Entries sum = {0};
                UNROLLED for (ptrdiff_t one = 0; one < patterns; one++)
                    sum += *(const Entries *)(table + c + found[one * LANES + lane]);
                sums[lane] = sum;
            }
    }
}

/* For one strip, write the cells' channels and their logits. Gives the largest channel. */
static floats look_up(const Patterns *p, const floats *features, ptrdiff_t count, Entries *sums,
                      floats *out, floats *logits) {
    const ptrdiff_t cells = p->cells, channels = p->channels, planes = p->plane_count;
    const float *biases = p->planes + planes * channels;
    words states[cells + 2];
    floats peak = 1e-20f - (floats){0};
    read_states(p, features, states);
    if (count < LANES) __builtin_memset(sums, 0, cells * channels * LANES * sizeof(int16_t));
    if (p->patterns == 5) sum_rows(p, states, count, sums, 5);
    else sum_rows(p, states, count, sums, p->patterns);
    for (ptrdiff_t cell = 0; cell < cells; cell++) {
        logits[cell] = (floats){0};
        for (ptrdiff_t c = 0; c < channels; c += 8, sums += LANES, out += 8) {
            int32_t by_lane[LANES][4], pairs[4][LANES];
            floats x[8], logit = {0}, top = {0};
            __builtin_memcpy(by_lane, sums, sizeof by_lane);
            for (int lane = 0; lane < LANES; lane++)
                UNROLLED for (int k = 0; k < 4; k++) pairs[k][lane] = by_lane[lane][k];
            UNROLLED for (int k = 0; k < 8; k++) {
                words pair;
                __builtin_memcpy(&pair, pairs[k / 2], sizeof pair);
                const ints sum = (ints)(k % 2 ? pair : pair << 16) >> 16;
                x[k] = __builtin_convertvector(sum, floats) * p->step + biases[c + k];
            }
            for (ptrdiff_t plane = 0; plane < planes; plane++)
                UNROLLED for (int k = 0; k < 8; k++)
                    x[k] += features[plane * cells + cell] * p->planes[plane * channels + c + k];
            UNROLLED for (int k = 0; k < 8; k++) {
                top = larger(top, out[k] = x[k] = larger((floats){0}, x[k]));
                if (p->policy) logit += x[k] * p->policy[c + k];
            }
            logits[cell] += logit, peak = larger(peak, top);
        }
    }
    return peak;
}

/* `precision` is the hidden layers'. `scratch` holds four buffers for the group. */
INLINE void pass(const Network *network, Group *group, floats *scratch, const float *features,
                 ptrdiff_t count, float *outputs, int precision) {
    const ptrdiff_t size = group->strips * group->stride;
    floats *trunk = scratch, *hidden = trunk + size, *spare = hidden + size;
    /* A layer whose input is packed can write over the floats, and spare the cache. */
    floats *second = precision == FLOAT32 ? spare : hidden;
    const Layer *layer = network->layers;
    const Patterns *patterns = network->patterns;
    floats *logits = spare + size;

    load_rows(group, features, count, network->inputs, patterns ? trunk : hidden);
    for (ptrdiff_t s = 0, at = 0; patterns && s < group->strips; s++, at += group->stride) {
        const floats peak = look_up(patterns, trunk + at, least(LANES, count - s * LANES),
                                    (Entries *)spare, hidden + at, logits + at);
        if (layer->precision == INT8) quantise(group, s, hidden + at, layer->inputs, peak);
    }
    linear(layer, group, hidden, trunk);
    activate(layer++, group, trunk, trunk, 0, precision);
    for (int64_t block = 0; block < network->blocks; block++) {
        linear(layer, group, trunk, hidden);
        activate(layer++, group, hidden, hidden, 0, precision);
        linear(layer, group, hidden, second);
        activate(layer++, group, second, trunk, 1, precision);
    }
    for (int64_t head = 0; head < network->heads; head++) {
        linear(layer, group, trunk, hidden);
        activate(layer++, group, hidden, hidden, 0, FLOAT32);
        linear(layer, group, hidden, spare);
        if (head == 0 && patterns && patterns->policy)
            for (ptrdiff_t at = 0; at < size; at += group->stride)
                for (ptrdiff_t i = at; i < at + patterns->cells; i++) spare[i] += logits[i];
        store_rows(group, spare, count, layer->outputs, outputs, network->outputs);
        outputs += layer++->outputs;
    }
}

/* Returns 0, or 1 if there was no memory. Threads may share a network. */
int forward(const Network *network, const float *features, int64_t rows, float *outputs) {
    const int64_t precision = network->layers[1].precision;
    const ptrdiff_t strips = least(MOST_STRIPS, (rows + LANES - 1) / LANES);
    Group group;
    /* An odd stride keeps the strips of a tile out of each other's cache sets. */
    group.stride = padded(network->widest) + 5;
    void *memory = __builtin_malloc((5 * strips * group.stride + 1) * sizeof(floats));
    if (!memory) return 1;
    floats *scratch = (floats *)(((uintptr_t)memory | (sizeof(floats) - 1)) + 1);
    group.packed = (ints *)(scratch + 4 * strips * group.stride);

    for (ptrdiff_t row = 0; row < rows; row += strips * LANES) {
        const ptrdiff_t count = least(strips * LANES, rows - row);
        const float *in = features + row * network->inputs;
        float *out = outputs + row * network->outputs;
        group.strips = (count + LANES - 1) / LANES;
        if (precision == INT8) pass(network, &group, scratch, in, count, out, INT8);
        else if (precision == BFLOAT16) pass(network, &group, scratch, in, count, out, BFLOAT16);
        else pass(network, &group, scratch, in, count, out, FLOAT32);
    }
    __builtin_free(memory);
    return 0;
}
