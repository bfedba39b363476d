/* A player of one game: its rules, a network and a search. It needs nothing but the C library.
 *
 * A position is the bytes of the rules' own array, selfplay_position_size of them, which the caller
 * keeps and may copy or store. A function that gives an int gives one of the errors if it fails.
 * A player serves one thread at a time. Several players may work at once.
 */
#ifndef SELFPLAY_H
#define SELFPLAY_H

#include <stddef.h>
#include <stdint.h>

#ifndef SELFPLAY_API
#define SELFPLAY_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SELFPLAY_CHANCE = -1, /* In place of a seat: the dice move next. */
    SELFPLAY_OVER = -2,   /* In place of a seat: the game is over. */
    /* The errors, which selfplay_error puts into words. */
    SELFPLAY_MALFORMED = -3,
    SELFPLAY_ILLEGAL = -4,
    SELFPLAY_NO_CHOICE = -5,
    SELFPLAY_RULES_FAILED = -6,
    SELFPLAY_NO_MEMORY = -7,
    SELFPLAY_BAD_BUDGET = -8,
    SELFPLAY_NO_SEARCH = -9,
    SELFPLAY_DAMAGED = -10,
    SELFPLAY_OTHER_BUILD = -11,
};

enum { SELFPLAY_EASY, SELFPLAY_MEDIUM, SELFPLAY_HARD };

typedef struct SelfplayPlayer SelfplayPlayer;

/* A search ends at whichever limit comes first, or when its tree is full. 0 is no limit. */
typedef struct {
    int64_t simulations;
    double milliseconds;
    /* Above 0, every move is looked at once before the simulations, and the one to play is drawn
     * from a softmax of their values. The simulations may then be none. */
    double temperature;
} SelfplayBudget;

typedef struct {
    int32_t action;
    int32_t simulations; /* Those that were made. */
    int32_t low, high;   /* A solver's bounds on the mover's final margin, or else -+2^30. */
    double value;        /* The mover's expected score, as a share of the largest: -1 to 1. */
} SelfplayChoice;

SELFPLAY_API const char *selfplay_error(int code);

/* Makes a player from the contents of weights.bin, which the caller may then free. */
SELFPLAY_API int selfplay_load(const void *weights, size_t size, SelfplayPlayer **player);
SELFPLAY_API void selfplay_free(SelfplayPlayer *player);

SELFPLAY_API int selfplay_players(const SelfplayPlayer *player);
SELFPLAY_API int selfplay_actions(const SelfplayPlayer *player);
SELFPLAY_API int selfplay_outcomes(const SelfplayPlayer *player);
SELFPLAY_API int selfplay_position_size(const SelfplayPlayer *player);
/* In UTF-8, or null if there is no such action or outcome. */
SELFPLAY_API const char *selfplay_action_name(const SelfplayPlayer *player, int action);
SELFPLAY_API const char *selfplay_outcome_name(const SelfplayPlayer *player, int outcome);

SELFPLAY_API int selfplay_start(SelfplayPlayer *player, void *position);
/* The seat to move, from 0, or SELFPLAY_CHANCE or SELFPLAY_OVER. */
SELFPLAY_API int selfplay_mover(SelfplayPlayer *player, const void *position);
/* Writes the legal actions in ascending order, and counts them. It needs room for all actions. */
SELFPLAY_API int selfplay_legal(SelfplayPlayer *player, const void *position, int32_t *actions);
/* Writes the probability of every outcome. They are all 0 unless the dice move next. */
SELFPLAY_API int selfplay_chances(SelfplayPlayer *player, const void *position, double *odds);
/* Applies an action, or an outcome of the dice. `after` may be the position itself. */
SELFPLAY_API int selfplay_move(SelfplayPlayer *player, const void *position, int action, void *after);
/* Gives 0 while the game goes on. Otherwise it writes a score for each seat, and gives 1. */
SELFPLAY_API int selfplay_result(SelfplayPlayer *player, const void *position, double *scores);

/* The budget of a level, or null if there is no such level. */
SELFPLAY_API const SelfplayBudget *selfplay_level(const SelfplayPlayer *player, int level);
/* Makes the draws of a temperature repeat. Without it, they are seeded by the clock. */
SELFPLAY_API void selfplay_seed(SelfplayPlayer *player, uint64_t seed);
/* Searches, and returns when the choice is made. */
SELFPLAY_API int selfplay_choose(SelfplayPlayer *player, const void *position,
                                 const SelfplayBudget *budget, SelfplayChoice *choice);
/* The same in slices, for a caller that must not block. selfplay_think searches for about so many
 * milliseconds, and gives 1 once the choice is made, or else 0. The rules may be called between
 * slices. To cancel a search, stop calling it. */
SELFPLAY_API int selfplay_begin(SelfplayPlayer *player, const void *position,
                                const SelfplayBudget *budget);
SELFPLAY_API int selfplay_think(SelfplayPlayer *player, double milliseconds, SelfplayChoice *choice);

#ifdef __cplusplus
}
#endif
#endif
