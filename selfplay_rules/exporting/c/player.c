/* selfplay.h, by the functions of player.py. This file adds the loading and the clock. */
#include "runtime.h"

#include "selfplay.h"

#define FORMAT_VERSION 1
#define PROVING_SHARE (1 / 3.0)
/* A search by time looks at the clock after each run of simulations, which are within these. */
#define SHORTEST_RUN 8
#define LONGEST_RUN 4096

/* Numba's functions take a place for their result and one for an exception, and then their own. */
typedef int64_t word;
#define DECLARE(name, ...) int32_t numba_##name(word *, void **, word __VA_OPT__(, ) __VA_ARGS__)
#define CALL(name, ...)                                                                            \
    ({                                                                                             \
        word result;                                                                               \
        void *exception;                                                                           \
        numba_##name(&result, &exception, AT(player->facts) __VA_OPT__(, ) __VA_ARGS__)            \
            ? SELFPLAY_RULES_FAILED                                                                \
            : (int)result;                                                                         \
    })
#define AT(pointer) ((word)(uintptr_t)(pointer))
#define TO(type, address) ((type)(uintptr_t)(address))

DECLARE(start, word);
DECLARE(mover, word);
DECLARE(options, word, word, word);
DECLARE(move, word, word, word);
DECLARE(result, word, word);
DECLARE(draw, word, word, word);
DECLARE(features, word, word);
DECLARE(evaluate, word, word, word);
DECLARE(prepare);
DECLARE(seed, word);
DECLARE(begin, word, word);
DECLARE(prove);
DECLARE(search);
DECLARE(extend, word);
DECLARE(report, word);
extern const uint64_t numba_build;

typedef struct {
    char magic[8];
    uint64_t checksum, version, build, bytes, words, links;
} Header;

typedef struct {
    word players, actions, outcomes, position_bytes;
    double stakes;
    word description, names;
    SelfplayBudget levels[SELFPLAY_HARD + 1];
} Facts;

struct SelfplayPlayer {
    const Facts *facts; /* The start of the image. */
    int is_searching, is_proving;
    double began, search_began, allowed, simulations;
};

const char *selfplay_error(int code) {
    static const char *const causes[] = {
        "the position is malformed, or is not one of this game",
        "that action is illegal in this position",
        "no seat has a move to choose: the game is over, or the dice move next",
        "the rules failed",
        "there is not enough memory",
        "a budget needs simulations or milliseconds above 0, and nothing below 0",
        "no search has begun",
        "the weights are cut off or damaged",
        "the weights are from another export than this library",
    };
    const int is_error = SELFPLAY_OTHER_BUILD <= code && code <= SELFPLAY_MALFORMED;
    return is_error ? causes[SELFPLAY_MALFORMED - code] : "no error";
}

/* The caller's bytes need not be aligned. */
static uint64_t word_at(const void *bytes, size_t index) {
    uint64_t found;
    __builtin_memcpy(&found, (const char *)bytes + 8 * index, 8);
    return found;
}

int selfplay_load(const void *weights, size_t size, SelfplayPlayer **loaded) {
    Header header;
    uint64_t checksum = 0;
    *loaded = NULL;
    if (!weights || size < sizeof header) return SELFPLAY_DAMAGED;
    __builtin_memcpy(&header, weights, sizeof header);
    for (size_t at = 2; at < size / 8; at++) checksum += word_at(weights, at) * (2 * at - 3);
    if (word_at(header.magic, 0) != word_at("SELFPLAY", 0)) return SELFPLAY_DAMAGED;
    if (header.version != FORMAT_VERSION) return SELFPLAY_OTHER_BUILD;
    if (checksum != header.checksum || size != sizeof header + 8 * (header.words + header.links))
        return SELFPLAY_DAMAGED;
    if (header.build != numba_build) return SELFPLAY_OTHER_BUILD;

    SelfplayPlayer *player = calloc(1, sizeof *player + 64 + header.bytes);
    if (!player) return SELFPLAY_NO_MEMORY;
    word *image = (word *)(((uintptr_t)(player + 1) | 63) + 1);
    const char *body = (const char *)weights + sizeof header;
    __builtin_memcpy(image, body, 8 * header.words);
    for (size_t link = 0; link < header.links; link++)
        image[word_at(body, header.words + link)] += AT(image);
    player->facts = (const Facts *)image;
    (void)CALL(prepare);
    selfplay_seed(player, (uint64_t)(now_in_milliseconds() * 1e6));
    *loaded = player;
    return 0;
}

void selfplay_free(SelfplayPlayer *player) { free(player); }

int selfplay_players(const SelfplayPlayer *player) { return player->facts->players; }
int selfplay_actions(const SelfplayPlayer *player) { return player->facts->actions; }
int selfplay_outcomes(const SelfplayPlayer *player) { return player->facts->outcomes; }
int selfplay_position_size(const SelfplayPlayer *player) { return player->facts->position_bytes; }

static const char *name_among(const Facts *facts, word first, word count, int number) {
    if (number < 0 || number >= count) return NULL;
    return TO(const char *, TO(const word *, facts->names)[first + number]);
}

const char *selfplay_action_name(const SelfplayPlayer *player, int action) {
    return name_among(player->facts, 0, player->facts->actions, action);
}

const char *selfplay_outcome_name(const SelfplayPlayer *player, int outcome) {
    return name_among(player->facts, player->facts->actions, player->facts->outcomes, outcome);
}

int selfplay_start(SelfplayPlayer *player, void *position) { return CALL(start, AT(position)); }

int selfplay_mover(SelfplayPlayer *player, const void *position) {
    return position ? CALL(mover, AT(position)) : SELFPLAY_MALFORMED;
}

int selfplay_legal(SelfplayPlayer *player, const void *position, int32_t *actions) {
    const int seat = selfplay_mover(player, position);
    if (seat < 0) return seat < SELFPLAY_OVER ? seat : 0;
    return CALL(options, AT(position), AT(actions), 0);
}

int selfplay_chances(SelfplayPlayer *player, const void *position, double *odds) {
    const int seat = selfplay_mover(player, position);
    for (word outcome = 0; outcome < player->facts->outcomes; outcome++) odds[outcome] = 0;
    if (seat != SELFPLAY_CHANCE) return seat < SELFPLAY_OVER ? seat : 0;
    const int count = CALL(options, AT(position), 0, AT(odds));
    return count < 0 ? count : 0;
}

int selfplay_move(SelfplayPlayer *player, const void *position, int action, void *after) {
    return position ? CALL(move, AT(position), action, AT(after)) : SELFPLAY_MALFORMED;
}

int selfplay_result(SelfplayPlayer *player, const void *position, double *scores) {
    return position ? CALL(result, AT(position), AT(scores)) : SELFPLAY_MALFORMED;
}

const SelfplayBudget *selfplay_level(const SelfplayPlayer *player, int level) {
    return SELFPLAY_EASY <= level && level <= SELFPLAY_HARD ? &player->facts->levels[level] : NULL;
}

void selfplay_seed(SelfplayPlayer *player, uint64_t seed) { (void)CALL(seed, seed); }

int selfplay_begin(SelfplayPlayer *player, const void *position, const SelfplayBudget *budget) {
    player->is_searching = 0;
    if (!position) return SELFPLAY_MALFORMED;
    if (!budget) return SELFPLAY_BAD_BUDGET;
    SelfplayBudget own = *budget;
    const int is_sound = own.simulations >= 0 && own.milliseconds >= 0 && own.temperature >= 0;
    if (!is_sound || !(own.simulations || own.milliseconds || own.temperature))
        return SELFPLAY_BAD_BUDGET;
    if (own.simulations > INT32_MAX || (own.milliseconds && !own.simulations))
        own.simulations = INT32_MAX;
    player->began = player->search_began = now_in_milliseconds();
    player->allowed = own.milliseconds;
    player->is_proving = own.milliseconds && !own.temperature;
    const int first = CALL(begin, AT(position), AT(&own));
    player->is_searching = first >= 0, player->simulations = first;
    return first < 0 ? first : 0;
}

/* The simulations of the next run: most of what fits in the time left, at the rate so far. */
static word next_run(const SelfplayPlayer *player, double now) {
    const double left = player->began + player->allowed - now, spent = now - player->search_began;
    const double share = left <= 0 ? 0 : left >= spent ? 1 : 0.8 * left / spent;
    const double count = player->simulations * share;
    return count < SHORTEST_RUN ? 0 : count > LONGEST_RUN ? LONGEST_RUN : (word)count;
}

int selfplay_think(SelfplayPlayer *player, double milliseconds, SelfplayChoice *choice) {
    if (!player->is_searching) return SELFPLAY_NO_SEARCH;
    double now = now_in_milliseconds();
    const double until = now + milliseconds;
    do {
        if (player->is_proving) {
            const int goes_on = CALL(prove);
            now = player->search_began = now_in_milliseconds();
            player->is_proving = goes_on && now - player->began < PROVING_SHARE * player->allowed;
            continue;
        }
        int left = CALL(search);
        now = now_in_milliseconds();
        if (left == 0) player->simulations += left = CALL(extend, next_run(player, now));
        if (left <= 0) {
            player->is_searching = 0;
            return left < 0 ? left : CALL(report, AT(choice)) + 1;
        }
    } while (now < until);
    return 0;
}

int selfplay_choose(SelfplayPlayer *player, const void *position, const SelfplayBudget *budget,
                    SelfplayChoice *choice) {
    int status = selfplay_begin(player, position, budget);
    if (status == 0) status = selfplay_think(player, __builtin_inf(), choice);
    return status < 0 ? status : 0;
}

/* The rest is for the JavaScript module, and for an export's check of itself. */

SELFPLAY_API const char *selfplay_description(const SelfplayPlayer *player) {
    return TO(const char *, player->facts->description);
}

SELFPLAY_API int selfplay_draw(SelfplayPlayer *player, const void *position, int action, void *to) {
    return CALL(draw, AT(position), action, AT(to));
}

SELFPLAY_API int selfplay_features(SelfplayPlayer *player, const void *position, float *to) {
    return CALL(features, AT(position), AT(to));
}

SELFPLAY_API int selfplay_evaluate(SelfplayPlayer *player, const float *from, int rows, float *to) {
    return CALL(evaluate, AT(from), rows, AT(to));
}
