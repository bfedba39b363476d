/* The layer of pattern tables, which selfplay_common/patterns.py defines. Needs vectors.h.
 *
 * Each position has a lane, so that one product moves a pattern's number on in all of them.
 */

#define MOST_ROWS (1 << 18)

typedef struct {
    SLOT const float *marks, *planes;
    SLOT const float *policy; /* Null if cells are not actions. */
    SLOT const int32_t *reads, *firsts, *strides;
    SLOT const void *table; /* Of float in training, and otherwise of int16_t. */
    int64_t mark_count, plane_count, cells, patterns, length, channels;
    int64_t switch_plane; /* Or -1. */
    float step;           /* The size of the table's unit, if it has integers. */
} Patterns;

/* Each cell's state, then that of the empty cell beyond the board, and then the switch. */
INLINE void read_states(const Patterns *p, const floats *features, words *states) {
    const ptrdiff_t cells = p->cells;
    __builtin_memset(states, 0, (cells + 2) * sizeof(words));
    for (uint32_t mark = 0; mark < p->mark_count; mark++) {
        const floats *plane = features + (ptrdiff_t)p->marks[2 * mark] * cells;
        const float number = p->marks[2 * mark + 1];
        for (ptrdiff_t cell = 0; cell < cells; cell++) {
            const words has = (words)(plane[cell] == number);
            states[cell] = (states[cell] & ~has) | ((mark + 1) & has);
        }
    }
    if (p->switch_plane >= 0)
        states[cells + 1] = (words)(features[p->switch_plane * cells] != 0) & 1;
}

/* Where in the table the row of each of a cell's patterns begins. */
INLINE void find_rows(const Patterns *p, const words *states, ptrdiff_t cell, words *rows) {
    const uint32_t base = p->mark_count + 1, doubling = p->switch_plane >= 0;
    const ptrdiff_t first = cell * p->patterns, length = p->length;
    for (ptrdiff_t pattern = 0; pattern < p->patterns; pattern++) {
        const int32_t *reads = p->reads + (first + pattern) * length;
        words row = {0};
        for (ptrdiff_t at = 0; at < length; at++) row = row * base + states[reads[at]];
        row = row * (uint32_t)p->strides[first + pattern] + (uint32_t)p->firsts[first + pattern];
        row = (row << doubling) + states[p->cells + 1];
        rows[pattern] = (row & (MOST_ROWS - 1)) * (uint32_t)p->channels;
    }
}

/* Up to LANES rows of numbers, as a vector for each column. */
INLINE void into_lanes(const float *rows, ptrdiff_t count, ptrdiff_t width, floats *to) {
    /* Left as they were, spare lanes might hold denormals, which are very slow. */
    if (count < LANES) __builtin_memset(to, 0, width * sizeof(floats));
    for (ptrdiff_t row = 0; row < count; row++, rows += width) {
        float *lane = (float *)to + row;
        _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < width; i++) lane[i * LANES] = rows[i];
    }
}
