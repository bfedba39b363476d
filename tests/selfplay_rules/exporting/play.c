/* Plays games through selfplay.h.
 * Each line has every move and its value, and then the scores. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "selfplay.h"

int main(int count, char **arguments) {
    static char weights[1 << 24];
    size_t size = fread(weights, 1, sizeof weights, fopen(arguments[1], "rb"));
    SelfplayPlayer *player;
    assert(selfplay_load(weights, size - 8, &player) == SELFPLAY_DAMAGED && !player);
    weights[size / 2] ^= 1;
    assert(selfplay_load(weights, size, &player) == SELFPLAY_DAMAGED);
    weights[size / 2] ^= 1;
    assert(selfplay_load(weights, size, &player) == 0);

    signed char position[4096];
    double odds[256], scores[8];
    SelfplayChoice choice;
    SelfplayBudget budget = {.simulations = 4000}, none = {0};
    for (int game = 0; game < 4; game++) {
        selfplay_start(player, position);
        while (!selfplay_result(player, position, scores)) {
            assert(selfplay_move(player, position, 99, position) == SELFPLAY_ILLEGAL);
            assert(selfplay_choose(player, position, &none, &choice) == SELFPLAY_BAD_BUDGET);
            if (selfplay_mover(player, position) == SELFPLAY_CHANCE) {
                selfplay_chances(player, position, odds);
                do choice.action = rand() % selfplay_outcomes(player);
                while (!odds[choice.action]);
            } else {
                assert(selfplay_choose(player, position, &budget, &choice) == 0);
            }
            printf("%d %f ", choice.action, choice.value);
            assert(selfplay_move(player, position, choice.action, position) == 0);
        }
        printf("|");
        for (int seat = 0; seat < selfplay_players(player); seat++) printf(" %f", scores[seat]);
        printf("\n");
    }
    selfplay_free(player);
}
