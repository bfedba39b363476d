"""`selfplay play` in the terminal."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.random import Generator

from selfplay_common.errors import InputError
from selfplay_rules.engine.engine import States
from selfplay_rules.playing.analysis import Analyst
from selfplay_rules.playing.levels import NAMES, Level, at_level
from selfplay_rules.playing.session import Session
from selfplay_rules.search.moves import CHANCE
from selfplay_rules.training.export import Trained
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import SteadyPlayer

COMMANDS = {
    **{"hint": "hint", "moves": "moves", "undo": "undo", "level": "N level"},
    **{"new": "new game", "seat": "other seat", "?": "help", "quit": "quit"},
}
HINTS = 8
"""The most moves that a hint lists."""


class RulesSession(Session[States]):
    seconds = 1.0
    """For a hint, or a move at the top level."""

    def __init__(
        self,
        game: RulesGame,
        model: Trained,
        analyst: Analyst,
        levels: Sequence[Level],
        rng: Generator,
        *,
        side: int,
        level: int,
        moves: Sequence[int] = (),
        player: SteadyPlayer | None = None,
    ) -> None:
        """The first game begins with both sides' `moves`. A `player` takes the level's place."""
        self._engine, self._notation, self._analyst = game.engine, game.notation, analyst
        self._levels, self._rng, self._player = levels, rng, player
        self._side, self._level, self._moves = side, level, list(moves)
        self._at_level: Callable[[Level], SteadyPlayer] = cache(
            lambda one: at_level(game, model, one)
        )
        self.help = (
            f"{game.notation.instructions}\nType a move, or: {self._offer(*COMMANDS)}.".lstrip()
        )

    @property
    def is_over(self) -> bool:
        return bool(self._engine.finished(self.state)[0])

    @property
    def _is_yours(self) -> bool:
        return bool(self._engine.movers(self.state)[0] == self._side)

    def is_a_move(self, line: str) -> bool:
        return line.lower() in map(str.lower, self._engine.action_names)

    def _offer(self, *commands: str) -> str:
        """Each by its first letter, unless that is a move."""
        keys = (word if self.is_a_move(word[0]) else word[0] for word in commands)
        offers = (f"{key} {COMMANDS[word]}" for key, word in zip(keys, commands, strict=True))
        return ", ".join(" ".join(dict.fromkeys(offer.split())) for offer in offers)

    def prompt(self) -> str:
        if self.is_over:
            return f"{self._offer('undo', 'new', 'seat')}, anything else quits:"
        return f"Your move ({self._engine.action_names[0]}-{self._engine.action_names[-1]}):"

    def begin(self) -> None:
        engine = self._engine
        self.state = engine.seeded(engine.start(), self._rng)
        way = f"against a model that plays {self._player.manner}" if self._player else ""
        place = f"You have seat {self._side}."
        if engine.sizes.is_duel:
            place = f"You move {'first' if self._is_yours else 'second'}."
        rivals = f" {way or f'at {self._named(self._level)}'}. {place}"
        self.say(f"New game of {engine.name}{rivals if engine.sizes.seats > 1 else '.'}")
        while self._moves:
            self._show()
            self.earlier += [self.state] * self._is_yours
            self._move(self._moves.pop(0))

    def answer(self) -> None:
        self._show()
        while not (self.is_over or self._is_yours):
            self._move(self._chosen())
            self._show()
        if self.is_over:
            self.say(self._notation.ending(self.state, self._side))

    def obeys(self, command: str, rest: str) -> bool:
        if command in ("s", "seat"):
            self._side = (self._side + 1) % self._engine.sizes.seats
            self._new_game()
        elif command in ("m", "moves"):
            legal = np.compress(self._engine.legal(self.state)[0], self._engine.action_names)
            self.say(f"Legal moves: {' '.join(legal) or 'none'}.")
        elif command in ("l", "level") and rest in map(str, NAMES):
            self._level, self._player = int(rest), None
            self.say(f"The model now plays at {self._named(self._level)}.")
        elif command in ("l", "level"):
            levels = "; ".join(map(self._named, NAMES))
            self.say(f"This is level {self._level}. Type l and the number of one of: {levels}.")
        else:
            return False
        return True

    def hint(self) -> str:
        found = self._analyst.timed(self.state, self.seconds)
        assert found.action is not None
        values = {action: value for action, value in enumerate(found.values) if value is not None}
        scale = "A value of -1 loses, and +1 wins"
        if found.stakes > 1 or self._engine.is_cooperative:
            scale = "A value is the score to expect"
        lines = [f"Hint: {found.names[found.action]}. {scale}."]
        for action in sorted(sorted(values, key=values.__getitem__)[-HINTS:]):
            worth = found.worth(values[action], digits=2)
            lines.append(f"  {found.names[action]}: {worth}, {found.status(action)}")
        return "\n".join(lines)

    def take(self, line: str) -> bool:
        if not line:
            return False
        try:
            self._notation.check_legal(self.state, action := self._notation.action(line))
        except InputError as error:
            self.say(f"Sorry, {error}. ? lists the commands.")
            return False
        self._move(action)
        return True

    def _chosen(self) -> int:
        if self._engine.at_chance(self.state)[0]:
            return int(self._engine.thrown(self.state)[0])
        if len(legal := np.flatnonzero(self._engine.legal(self.state))) == 1:
            return int(legal[0])
        if self._player:
            return int(self._player.actions(self.state)[0])
        if self._level > len(self._levels):
            return self._analyst.timed(self.state, self.seconds, every_move=False).line[0]
        player = self._at_level(self._levels[self._level - 1])
        return int(player.decide(self.state, self._rng).notes["action"][0])

    def _move(self, action: int) -> None:
        before, seat = self.state, int(self._engine.movers(self.state)[0])
        rival = "The model" if self._engine.sizes.seats == 2 else f"The model in seat {seat}"
        who = "You" if self._is_yours else "Chance" if seat == CHANCE else rival
        self.state = self._engine.play(before, action)
        self.say(f"{who} {self._notation.tell(before, action, self.state)}.")

    def _named(self, level: int) -> str:
        elo = self._levels[level - 1].elo if 1 < level <= len(self._levels) else None
        rating = "" if elo is None else f", about {elo:,.0f} Elo above level 1"
        return f"level {level} ({NAMES[level]}{rating})"

    def _show(self) -> None:
        if not self._engine.at_chance(self.state)[0]:
            self.say(f"\n{self._notation.show(self.state, self._side)}\n")
