"""Our search of Kalah: the shared one, with leaves in the endgame table valued exactly."""

from typing import NamedTuple

from mancala.client.forward import Network, routine_of
from mancala.engine.endgames import Table, table_index
from mancala.engine.features import Encoder, encode, encoder, feature_count
from mancala.engine.intrinsics import fixed_length
from mancala.engine.priors import tactical_priors
from mancala.engine.rules import OVER, PASSED, Boards, step, stones_in_play, store_margin
from mancala.engine.variant import Variant
from selfplay_common.arrays import Floats
from selfplay_rules.search.search import BLOCK, Searched, Sizes, TreeSearch
from selfplay_rules.search.tree import CHILD, MEAN, PRIOR, VISITS, Tuning

__all__ = ["BLOCK", "CHILD", "MEAN", "PRIOR", "VISITS", "Search", "Searched", "Tuning"]


class _KalahMoves(NamedTuple):
    table: Table
    utility: Floats
    coder: Encoder

    def play_into(self, board: Boards, action: int, after: Boards) -> tuple[int, bool, float]:
        table, pits = self.table, fixed_length(self.coder.actions)
        result = step(board, after, pits, action, table.empty_capture)
        sign = -1 if result == PASSED else 1
        if stones_in_play(after, pits) > table.stones:
            return sign, False, 0.0
        margin = store_margin(after, pits)
        if result != OVER:
            margin += table.gains[table_index(after, pits, table)]
        return sign, True, float(self.utility[len(self.utility) // 2 + sign * margin])

    def allows(self, board: Boards, action: int) -> bool:
        return board[action] > 0

    def encode_into(self, boards: Boards, features: Floats) -> None:
        encode(boards, self.coder, features)

    def adjust_priors(self, priors: Floats, features: Floats, board: Boards) -> None:
        tactical_priors(priors, features, board, fixed_length(self.coder.actions))


class Search(TreeSearch):
    """`utility[total + margin]` is the value of a final margin, on the network's scale."""

    def __init__(
        self,
        network: Network,
        variant: Variant,
        table: Table,
        utility: Floats,
        tuning: Tuning,
        cache_bits: int = 16,
    ) -> None:
        pits = variant.pits
        super().__init__(
            _KalahMoves(table, utility, encoder(variant, pits)),
            Sizes(pits, variant.pockets, feature_count(pits)),
            network,
            routine=routine_of(network, pits),
            tuning=tuning,
            cache_bits=cache_bits,
        )
