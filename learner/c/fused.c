/* A network's forward and backward passes for training, a chunk of rows at a time so that each
 * layer finds its input in the cache. fused.py describes the layers and owns all the memory.
 */
#include <string.h>

#include "product.h"

#define EPSILON 1e-5f
/* Enough rows to repay a trip through the weights' gradients, few enough to stay in the cache. */
#define CHUNK 96
/* Rows whose sums across lanes are taken together, so that their delays overlap. */
#define GROUP 8

enum { WEIGHT, BIAS, GAIN, SHIFT };

/* A LAST layer is only linear. The others go on to LayerNorm and ReLU, and a RESIDUAL one adds its
 * source's source before the ReLU. */
enum { PROJECTION, HIDDEN, RESIDUAL, LAST };

typedef struct {
    int64_t kind, source, inputs, outputs;
    const float *parameters[4];
    float *gradients[4];
    /* A LAST layer's outputs going forward, and their gradients going backward. The PROJECTION's
     * are the gradients of the features, or null if those are not wanted. */
    float *rows;
    /* Offsets in the workspace, set by `arrange`. `saved` counts from the start of a chunk's. */
    int64_t transposed, packed, vectors, sums, saved;
} Layer;

typedef struct {
    Layer *layers; /* Each HIDDEN layer is followed at once by all that read it. */
    int64_t count, rows;
    float *workspace;
    int64_t scratch, scratch_size, chunks, chunk_size; /* Set by `arrange`. */
} Pass;

/* What a chunk keeps of a layer for the backward pass. */
typedef struct {
    float *out, *normal, *scales, *end;
} Saved;

INLINE ptrdiff_t padded(ptrdiff_t width) { return (width + 15) / 16 * 16; }
/* An odd number of cache lines spreads a column over all the cache's sets. */
INLINE ptrdiff_t stride(ptrdiff_t width) { return padded(width) | 16; }

INLINE float total(floats x) {
#if LANES == 16
    return _mm512_reduce_add_ps(x);
#else
    float sum = 0;
    UNROLLED for (int i = 0; i < LANES; i += 4) sum += (x[i] + x[i + 2]) + (x[i + 1] + x[i + 3]);
    return sum;
#endif
}

INLINE Saved saved(const Layer *layer, float *chunk) {
    const ptrdiff_t size = CHUNK * stride(layer->outputs);
    float *out = chunk + layer->saved;
    if (layer->kind == LAST) return (Saved){out, out, out, out};
    return (Saved){out, out + size, out + 2 * size, out + 2 * size + CHUNK};
}

/* A chunk starts with its standardised features. */
INLINE float *input(const Pass *pass, const Layer *layer, float *chunk) {
    return layer->kind == PROJECTION ? chunk : saved(pass->layers + layer->source, chunk).out;
}

/* Returns how many floats the workspace needs. */
int64_t arrange(Pass *pass) {
    int64_t size = 0, widest = 0;
    pass->chunk_size = CHUNK * stride(pass->layers->inputs);
    for (Layer *layer = pass->layers; layer < pass->layers + pass->count; layer++) {
        const int64_t width = padded(layer->outputs), matrix = width * padded(layer->inputs);
        layer->transposed = size, size += matrix;
        layer->packed = size, size += matrix;
        layer->vectors = size, size += 3 * width;
        layer->sums = size, size += 3 * width + matrix;
        layer->saved = pass->chunk_size;
        if (layer->kind != LAST) pass->chunk_size += CHUNK * (2 * stride(width) + 1);
        if (width > widest) widest = width;
        if (layer->rows && layer->inputs > widest) widest = layer->inputs;
    }
    pass->scratch = size, pass->scratch_size = CHUNK * stride(widest);
    pass->chunks = size + 3 * pass->scratch_size;
    return pass->chunks + (pass->rows + CHUNK - 1) / CHUNK * pass->chunk_size;
}

/* out = ReLU(LayerNorm(z + bias) + skip). `skip` may be null. */
static void activate(const float *z, const float *vectors, const float *skip, Saved to,
                     ptrdiff_t rows, ptrdiff_t width) {
    const float *bias = vectors, *gain = bias + width, *shift = gain + width;
    const ptrdiff_t line = stride(width);
    const float share = 1.0f / width;
    for (ptrdiff_t first = 0; first < rows; first += GROUP) {
        const ptrdiff_t end = least(first + GROUP, rows);
        float means[GROUP];
        for (ptrdiff_t r = first; r < end; r++) {
            /* Measuring from one of the outputs keeps a large mean from swamping the variance. */
            const float origin = z[r * line] + bias[0];
            floats sum = {0}, squares = {0};
            for (ptrdiff_t i = 0; i < width; i += LANES) {
                floats x = AT(z + r * line + i) + AT(bias + i) - origin;
                sum += x, squares += x * x;
            }
            const float mean = total(sum) * share, variance = total(squares) * share - mean * mean;
            means[r - first] = origin + mean;
            to.scales[r] = 1.0f / __builtin_sqrtf(variance + EPSILON);
        }
        for (ptrdiff_t r = first; r < end; r++) {
            const float mean = means[r - first], scale = to.scales[r];
            for (ptrdiff_t i = 0, at = r * line; i < width; i += LANES, at += LANES) {
                floats normal = (AT(z + at) + AT(bias + i) - mean) * scale;
                floats y = normal * AT(gain + i) + AT(shift + i);
                if (skip) y += AT(skip + at);
                AT(to.normal + at) = normal;
                AT(to.out + at) = larger((floats){0}, y);
            }
        }
    }
}

/* The reverse of `activate`. `dy` is left as the gradient before the ReLU, which is the skip's. */
static void deactivate(float *dy, const float *vectors, Saved from, float *dz, float *sums,
                       ptrdiff_t rows, ptrdiff_t width) {
    const float *gain = vectors + width, share = 1.0f / width;
    const ptrdiff_t line = stride(width);
    for (ptrdiff_t first = 0; first < rows; first += GROUP) {
        const ptrdiff_t end = least(first + GROUP, rows);
        float means[GROUP], slopes[GROUP];
        for (ptrdiff_t r = first; r < end; r++) {
            floats sum = {0}, along = {0};
            for (ptrdiff_t i = 0, at = r * line; i < width; i += LANES, at += LANES) {
                floats open = (floats)((ints)AT(dy + at) & (AT(from.out + at) > 0));
                floats g = open * AT(gain + i);
                sum += g, along += g * AT(from.normal + at);
                AT(dy + at) = open;
            }
            means[r - first] = total(sum) * share, slopes[r - first] = total(along) * share;
        }
        for (ptrdiff_t i = 0; i < width; i += LANES) {
            floats biases = {0}, gains = {0}, shifts = {0}, factor = AT(gain + i);
            for (ptrdiff_t r = first, at = r * line + i; r < end; r++, at += line) {
                floats open = AT(dy + at), normal = AT(from.normal + at);
                floats g = open * factor - means[r - first] - normal * slopes[r - first];
                AT(dz + at) = g *= from.scales[r];
                biases += g, gains += open * normal, shifts += open;
            }
            AT(sums + i) += biases, AT(sums + width + i) += gains;
            AT(sums + 2 * width + i) += shifts;
        }
    }
}

static void load_parameters(const Layer *layer, float *workspace) {
    const ptrdiff_t inputs = layer->inputs, outputs = layer->outputs, width = padded(outputs);
    const float *weight = layer->parameters[WEIGHT];
    pack(workspace + layer->transposed, weight, inputs, width, outputs, 1, inputs);
    if (layer->kind != PROJECTION || layer->rows)
        pack(workspace + layer->packed, weight, outputs, padded(inputs), inputs, inputs, 1);
    for (int part = BIAS; part <= (layer->kind == LAST ? BIAS : SHIFT); part++)
        memcpy(workspace + layer->vectors + (part - BIAS) * width, layer->parameters[part],
               outputs * sizeof(float));
}

static void store_gradients(const Layer *layer, const float *workspace) {
    const ptrdiff_t inputs = layer->inputs, outputs = layer->outputs, width = padded(outputs);
    const float *sums = workspace + layer->sums;
    for (int part = BIAS; part <= (layer->kind == LAST ? BIAS : SHIFT); part++)
        memcpy(layer->gradients[part], sums + (part - BIAS) * width, outputs * sizeof(float));
    for (ptrdiff_t o = 0; o < outputs; o++)
        memcpy(layer->gradients[WEIGHT] + o * inputs, sums + 3 * width + o * padded(inputs),
               inputs * sizeof(float));
}

void forward(const Pass *pass, const float *features, const float *mean, const float *deviation) {
    const Layer *layers = pass->layers, *end = layers + pass->count;
    float *workspace = pass->workspace, *z = workspace + pass->scratch;
    float *chunk = workspace + pass->chunks;
    for (const Layer *layer = layers; layer < end; layer++) load_parameters(layer, workspace);

    for (ptrdiff_t row = 0; row < pass->rows; row += CHUNK, chunk += pass->chunk_size) {
        const ptrdiff_t count = least(CHUNK, pass->rows - row), even = count + count % 2;
        const ptrdiff_t inputs = layers->inputs;
        memset(chunk, 0, even * stride(inputs) * sizeof(float));
        for (ptrdiff_t r = 0; r < count; r++, features += inputs)
            for (ptrdiff_t i = 0; i < inputs; i++)
                chunk[r * stride(inputs) + i] = (features[i] - mean[i]) / deviation[i];

        for (const Layer *layer = layers; layer < end; layer++) {
            const ptrdiff_t outputs = layer->outputs, line = stride(outputs);
            const float *vectors = workspace + layer->vectors;
            const Saved to = saved(layer, chunk);
            multiply(&(Product){
                .rows = even, .columns = padded(outputs), .depth = layer->inputs,
                .a = input(pass, layer, chunk), .a_row = stride(layer->inputs), .a_step = 1,
                .b = workspace + layer->transposed, .c = z, .c_row = line,
                .next = to.out, .next_end = to.end});
            if (layer->kind == LAST) {
                for (ptrdiff_t r = 0; r < count; r++)
                    for (ptrdiff_t o = 0; o < outputs; o++)
                        layer->rows[(row + r) * outputs + o] = z[r * line + o] + vectors[o];
            } else {
                const float *skip =
                    layer->kind == RESIDUAL ? input(pass, layers + layer->source, chunk) : NULL;
                activate(z, vectors, skip, to, even, outputs);
            }
        }
    }
}

static void backward_chunk(const Pass *pass, float *chunk, ptrdiff_t row, const float *deviation) {
    const ptrdiff_t count = least(CHUNK, pass->rows - row), even = count + count % 2;
    float *workspace = pass->workspace, *dz = workspace + pass->scratch;
    /* Only two gradients are ever pending: the trunk's, and one HIDDEN layer's. */
    float *dy[2] = {dz + pass->scratch_size, dz + 2 * pass->scratch_size};
    int pending[2] = {0, 0};
    for (ptrdiff_t index = pass->count - 1; index >= 0; index--) {
        const Layer *layer = pass->layers + index, *source = pass->layers + layer->source;
        const ptrdiff_t inputs = layer->inputs, outputs = layer->outputs;
        const ptrdiff_t width = padded(outputs), line = stride(outputs);
        float *sums = workspace + layer->sums;
        if (layer->kind == LAST) {
            memset(dz, 0, even * line * sizeof(float));
            for (ptrdiff_t r = 0; r < count; r++)
                for (ptrdiff_t o = 0; o < outputs; o++)
                    dz[r * line + o] = layer->rows[(row + r) * outputs + o];
            for (ptrdiff_t o = 0; o < width; o += LANES)
                for (ptrdiff_t r = 0; r < count; r++) AT(sums + o) += AT(dz + r * line + o);
        } else {
            deactivate(dy[layer->kind == HIDDEN], workspace + layer->vectors, saved(layer, chunk),
                       dz, sums, even, outputs);
            pending[1] = 0;
        }
        if (layer->kind != PROJECTION) {
            const int slot = source->kind == HIDDEN;
            const Saved before = saved(source, chunk);
            multiply(&(Product){
                .rows = even, .columns = inputs, .depth = outputs,
                .a = dz, .a_row = line, .a_step = 1, .b = workspace + layer->packed,
                .c = dy[slot], .c_row = stride(inputs), .adds = pending[slot],
                .next = before.out, .next_end = before.end});
            pending[slot] = 1;
        } else if (layer->rows) {
            multiply(&(Product){
                .rows = even, .columns = padded(inputs), .depth = outputs,
                .a = dz, .a_row = line, .a_step = 1, .b = workspace + layer->packed,
                .c = dy[1], .c_row = stride(inputs)});
            for (ptrdiff_t r = 0; r < count; r++)
                for (ptrdiff_t i = 0, to = (row + r) * inputs; i < inputs; i++)
                    layer->rows[to + i] = dy[1][r * stride(inputs) + i] / deviation[i];
        }
        const Layer *coming = index ? layer - 1 : layer;
        multiply(&(Product){
            .rows = outputs + outputs % 2, .columns = padded(inputs), .depth = count,
            .a = dz, .a_row = 1, .a_step = line,
            .b = input(pass, layer, chunk), .b_row = stride(inputs),
            .c = sums + 3 * width, .c_row = padded(inputs), .adds = 1,
            .next = workspace + coming->packed, .next_end = workspace + coming->vectors});
    }
}

/* Follows `forward` on the same workspace, any number of times. */
void backward(const Pass *pass, const float *deviation) {
    const Layer *layers = pass->layers, *end = layers + pass->count;
    for (const Layer *layer = layers; layer < end; layer++)
        memset(pass->workspace + layer->sums, 0,
               padded(layer->outputs) * (3 + padded(layer->inputs)) * sizeof(float));
    /* The last chunks are the likeliest to be still in the cache. */
    for (ptrdiff_t index = (pass->rows + CHUNK - 1) / CHUNK; index--;)
        backward_chunk(pass, pass->workspace + pass->chunks + index * pass->chunk_size,
                       index * CHUNK, deviation);
    for (const Layer *layer = layers; layer < end; layer++) store_gradients(layer, pass->workspace);
}
