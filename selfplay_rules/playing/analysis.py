"""One position in depth: every move's value, how sure it is, and the main line."""

import time
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from selfplay_common.arrays import Network
from selfplay_rules.engine.engine import UNKNOWN, States
from selfplay_rules.search.moves import Sizes
from selfplay_rules.search.results import Searched
from selfplay_rules.search.search import TreeSearch
from selfplay_rules.training.export import Trained

FEW_EDGES = 64
"""With no more edges than this, an untried move gets the network's value when time is short."""
WIDTH, NARROW_SIMULATIONS = 48, 200
"""A search of more simulations than this sends up to so many leaves to the network at once."""
NARROW_EXPECTIMAX = 4096
"""The same outside a duel, where the outcomes of a roll already go together."""
GLANCE_SHARE, BRIEF_SECONDS = 0.1, 0.01
"""The oracle's first share of the time. If that solves the position, the search is brief."""
SEARCH_SHARE = 0.6
"""The search's share of the rest, in a position that the oracle could solve."""
BROAD_EXPLORATION, BROAD_SHARE = 100.0, 0.1
"""PUCT starves the bad lines that a proof needs, so with no oracle a broad search goes first."""
ROOT_SHARE = 0.75
"""The share of the search's time spent at the root. The rest is for the moves that it neglected."""
LEAST_SECONDS = 0.001
"""The shortest search that is worth giving to one of those moves."""
TRUST, TRUSTED_VISITS = 0.05, 200
"""To replace the root's choice, such a move needs this lead, from a search at least this long."""


def most_narrow(sizes: Sizes) -> int:
    return NARROW_SIMULATIONS if sizes.is_duel else NARROW_EXPECTIMAX


@dataclass(frozen=True)
class Analysis:
    """Values are the mover's, from -1 to 1. The lists from `logits` on are by action, from 0."""

    action: int | None
    """The move to play, or None if the game is over."""
    line: list[int]
    """Every side's best actions, beginning with `action`, as far as the next roll of any dice."""
    line_sides: list[int]
    """The seat that plays each of those."""
    line_proven: bool
    """Whether `line` is perfect play to the end of the game."""
    features: list[float]
    value: float
    """The network's own value of the position in float32, with no search."""
    logits: list[float]
    """The network's own, and minus infinity for an illegal action."""
    visits: list[int]
    values: list[float | None]
    """What the search and any proofs make of each move, or None if it is illegal or untried."""
    proven: list[bool]
    outcomes: list[int | None]
    """1, 0 or -1 where that is proven, in a duel."""
    margins: list[int | None]
    """The exact final margin, where the game's solver found it in time."""
    names: list[str]
    stakes: int = 1
    """In a game that is not a duel, a value times this is the mover's expected score."""

    def __str__(self) -> str:
        worth = f"network's value {self.worth(self.value)}"
        if self.action is None:
            return f"The game is over; {worth}"
        lines = [f"play {self.names[self.action]}, which is action {self.action}; {worth}"]
        lines.append("  move   logit   visits   value")
        for action, value in enumerate(self.values):
            if value is not None:
                figures = f"{self.logits[action]:8.2f}{self.visits[action]:9}{self.worth(value):>8}"
                lines.append(f"{self.names[action]:>6}{figures}  {self.status(action)}")
        again = np.diff(self.line_sides, prepend=-1) == 0
        line = "".join(
            " -"[int(a)] + self.names[one] for one, a in zip(self.line, again, strict=True)
        )
        return "\n".join(
            [*lines, f"main line, {'proven' if self.line_proven else 'estimated'}:{line}"]
        )

    def worth(self, value: float, digits: int = 3) -> str:
        if abs(score := self.stakes * value) >= 100:
            return f"{score:,.0f}"
        return f"{score:+.{digits}f}"

    def status(self, action: int) -> str:
        if (outcome := self.outcomes[action]) is None:
            return "proven" if self.proven[action] else "estimated"
        margin = self.margins[action]
        return f"proven {('draw', 'win', 'loss')[outcome]}" + (
            f" by {abs(margin)}" if margin else ""
        )


@dataclass
class _Move:
    action: int
    visits: int
    value: float
    line: list[int]
    outcome: int | None
    margin: int | None = None
    own_visits: int = 0
    """Those of a search that began after this move."""

    @property
    def standing(self) -> float:
        """An unproven move ranks above a proven draw only if the search expects it to win."""
        return 0.5 * float(np.sign(self.value)) if self.outcome is None else self.outcome


class Analyst:
    """One thread at a time may use it. Its methods take a single state."""

    def __init__(self, model: Trained, plain: Network) -> None:
        """`plain` is the network in float32."""
        self._model, self._engine, self._plain = model, model.engine, plain
        self._oracle = self._engine.oracle_at_hand()
        self._wide = self._engine.search(model.evaluator, self._oracle, width=WIDTH)
        is_duel = self._engine.sizes.is_duel
        broad = {"exploration": BROAD_EXPLORATION} if is_duel else {"tries_all": True}
        self._broad = self._engine.search(model.evaluator, self._oracle, width=WIDTH, **broad)
        # This loads the kernels, outside any position's time.
        self.timed(self._engine.first_decision(), 0)

    @cached_property
    def _narrow(self) -> TreeSearch:
        return self._engine.search(self._model.evaluator, self._oracle)

    def searched(self, state: States, simulations: int) -> Analysis:
        """One search with no solver, which gives the same answer every time."""
        unsearched = self._unsearched(state)
        if self._engine.finished(state)[0]:
            return unsearched
        search = self._narrow
        if simulations > most_narrow(self._engine.sizes):
            (search := self._wide).forget()
        moves = self._moves(state, search, search.by_edge(state, simulations))
        return self._filled(unsearched, state, [move for move in moves if move.visits])

    def timed(self, state: States, seconds: float, *, every_move: bool = True) -> Analysis:
        """Without `every_move`, the time goes to choosing a move and not to valuing the others."""
        engine, oracle, deadline = self._engine, self._oracle, time.monotonic() + seconds
        unsearched = self._unsearched(state)
        if engine.finished(state)[0]:
            return unsearched
        if not engine.sizes.is_duel:  # Expectimax can be told to value every move by itself.
            search = self._broad if every_move else self._wide
            moves = self._deepened(search, state, deadline - time.monotonic())
            return self._filled(unsearched, state, [move for move in moves if move.visits])
        exact, budget = np.full(engine.sizes.actions, UNKNOWN), 1.0
        if oracle:
            exact = oracle.margins(state, GLANCE_SHARE * seconds)[0]
            budget = SEARCH_SHARE if oracle.sizes(state)[0] <= oracle.largest else 1
        elif every_move and (proven := self._solved(state, BROAD_SHARE * seconds)):
            return self._filled(unsearched, state, proven)
        budget *= deadline - time.monotonic()
        budget = budget if UNKNOWN in exact else min(budget, BRIEF_SECONDS)
        search_ends = time.monotonic() + budget
        moves = self._deepened(self._wide, state, budget * (ROOT_SHARE if every_move else 1))
        if every_move:
            self._look_ahead(state, moves)
            others = [one for one in moves[1:] if exact[one.action] == UNKNOWN]
            self._look_after_each(state, others, search_ends)
        self._prove(state, moves, exact, deadline)

        solved = all(move.margin is not None for move in moves)
        if solved:  # By margin, since large ones round to one value.
            moves.sort(key=lambda one: one.margin or 0, reverse=True)
        elif every_move:
            first = moves[0]
            moves.sort(
                key=lambda one: (
                    one is first or one.outcome is not None or one.own_visits >= TRUSTED_VISITS,
                    one.value + TRUST * (one is first),
                ),
                reverse=True,
            )
        # Only a proof may overrule that choice, or a move with one lucky visit could.
        most = moves[0].standing if moves[0].outcome is None else 1
        moves.sort(
            key=lambda one: min(one.standing, most if one.outcome is None else 1), reverse=True
        )
        perfect = self._perfect_line(state, moves[0].action, deadline) if solved else None
        return self._filled(unsearched, state, moves, perfect)

    def _moves(self, state: States, search: TreeSearch, found: Searched) -> list[_Move]:
        """The legal moves, in the order that the search prefers them."""
        actions, visits, values = found.actions[0].tolist(), found.visits[0], found.values[0]
        return [
            _Move(
                actions[edge],
                int(visits[edge]),
                float(values[edge]),
                search.line(actions[edge]) if visits[edge] > 1 else [actions[edge]],
                int(np.sign(values[edge])) if found.exact[0, edge] else None,
            )
            for edge in np.argsort(-found.preference[0], kind="stable").tolist()
            if actions[edge] >= 0
        ]

    def _solved(self, state: States, seconds: float) -> list[_Move] | None:
        """Every move's exact value, best first, if the broad search finds them all in time."""
        deadline, moves = time.monotonic() + seconds, self._deepened(self._broad, state, 0)
        self._look_ahead(state, moves)
        for move in moves:
            if move.outcome is None:
                self._look_after(self._broad, state, move, deadline - time.monotonic())
            if move.outcome is None:
                return None
        is_whole = len(moves) == self._engine.legal(state).sum()
        return sorted(moves, key=lambda move: move.value, reverse=True) if is_whole else None

    def _deepened(self, search: TreeSearch, state: States, seconds: float) -> list[_Move]:
        return self._moves(state, search, search.timed(state, seconds))

    def _look_ahead(self, state: States, moves: list[_Move]) -> None:
        """Value the moves that end the game, and the untried ones, by the positions they make."""
        engine, seat = self._engine, self._engine.movers(state)[0]
        after = engine.play(state.repeat(len(moves), axis=0), [move.action for move in moves])
        ended, untried = engine.finished(after), np.array([not move.visits for move in moves])
        scores = engine.scores(after)
        if (guessed := untried & ~ended & (engine.sizes.edges <= FEW_EDGES)).any():
            scores[guessed] = engine.estimates(self._model.evaluator, after[guessed])
        for row in np.flatnonzero(ended | guessed):
            moves[row].value = value = float(scores[row, seat])
            moves[row].outcome = int(np.sign(value)) if ended[row] else None

    def _look_after_each(self, state: States, moves: list[_Move], deadline: float) -> None:
        """Share the time among as many of the first unproven `moves` as it is enough for."""
        count = max(int((deadline - time.monotonic()) / LEAST_SECONDS), 0)
        unsure = [move for move in moves if move.outcome is None][:count]
        for done, move in enumerate(unsure):
            share = (deadline - time.monotonic()) / (len(unsure) - done)
            self._look_after(self._wide, state, move, share)

    def _look_after(self, search: TreeSearch, state: States, move: _Move, seconds: float) -> None:
        """Give a move the value and line of a search of its own, if that goes further."""
        if seconds <= 0:
            return
        engine, after = self._engine, self._engine.play(state, move.action)
        sign = 1 if engine.movers(after)[0] == engine.movers(state)[0] else -1
        best, *_ = replies = self._deepened(search, after, seconds)
        is_proven = best.outcome is not None and (
            best.value >= 1
            or sum(one.outcome is not None for one in replies) == engine.legal(after).sum()
        )
        move.own_visits = sum(one.visits for one in replies)
        if is_proven or move.own_visits >= move.visits:
            move.value, move.line = sign * best.value, [move.action, *best.line]
            move.outcome = sign * int(np.sign(best.value)) if is_proven else None

    def _prove(self, state: States, moves: list[_Move], exact: np.ndarray, deadline: float) -> None:
        """Have the oracle find outcomes and then margins, for as long as there is time."""
        if not (oracle := self._oracle):
            return
        for move in (unsolved := [one for one in moves if exact[one.action] == UNKNOWN]):
            found = oracle.outcomes(state, deadline - time.monotonic(), move.action)[0, move.action]
            if found != UNKNOWN:
                move.outcome = int(found)
                move.value = move.outcome * max(
                    move.outcome * move.value, self._engine.narrowest_win
                )
        for action in (move.action for move in unsolved if move.outcome is not None):
            exact[action] = oracle.margins(state, deadline - time.monotonic(), action)[0, action]
        for move in moves:
            if (margin := int(exact[move.action])) != UNKNOWN:
                move.margin, move.outcome = margin, int(np.sign(margin))
                move.value = float(self._engine.utility(margin))

    def _perfect_line(self, state: States, action: int, deadline: float) -> list[int] | None:
        engine, line = self._engine, [action]
        while self._oracle and not engine.finished(state := engine.play(state, line[-1]))[0]:
            if UNKNOWN in (margins := self._oracle.margins(state, deadline - time.monotonic())[0]):
                return None
            line.append(int(margins.argmax()))
        return line

    def _unsearched(self, state: States) -> Analysis:
        """What the network alone says. It comes first, so that its time is part of a limit."""
        engine, features = self._engine, self._engine.features(state)
        (logits, values), count = self._plain(features), engine.sizes.actions
        return Analysis(
            action=None,
            line=[],
            line_sides=[],
            line_proven=True,
            features=features[0].tolist(),
            value=float((values + engine.banked(state))[0]),
            logits=np.where(engine.legal(state), logits, -np.inf)[0].tolist(),
            visits=[0] * count,
            values=[None] * count,
            proven=[False] * count,
            outcomes=[None] * count,
            margins=[None] * count,
            names=list(engine.action_names),
            stakes=1 if engine.sizes.is_duel else engine.stakes,
        )

    def _filled(
        self, blank: Analysis, state: States, moves: list[_Move], perfect: list[int] | None = None
    ) -> Analysis:
        """The first of `moves` is the one to play."""
        engine, line, sides = self._engine, perfect or moves[0].line, []
        for action in line:
            sides.append(int(engine.movers(state)[0]))
            state = engine.play(state, action)
        by_action = {move.action: move for move in moves}
        each = [by_action.get(action) for action in range(engine.sizes.actions)]
        return replace(
            blank,
            action=line[0],
            line=line,
            line_sides=sides,
            line_proven=bool(perfect),
            visits=[move.visits if move else 0 for move in each],
            values=[move.value if move else None for move in each],
            proven=[bool(move and move.outcome is not None) for move in each],
            outcomes=[move.outcome if move and engine.sizes.is_duel else None for move in each],
            margins=[move.margin if move else None for move in each],
        )
