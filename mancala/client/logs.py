"""What is particular to the client's game logs: their variants, and its other kind of log."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product, starmap

from mancala.engine.engine import KalahEngine
from mancala.engine.notation import KalahNotation
from mancala.engine.variant import PITS, STONES, Variant
from selfplay_common.errors import InputError
from selfplay_rules.playing.logs import Entry, LoggedGame, LogReader, Problem, replay

MOST_RETRIED = 100
"""The most illegal games that are tried in the other variants."""
_JUDGES = {Variant(6, 4): "champion", Variant(6, 6): "kalah66"}
_TELEMETRY = "this is the client's search telemetry, not a game"


class ClientLogReader(LogReader):
    def __init__(self, variant: Variant) -> None:
        super().__init__(KalahNotation(KalahEngine(variant)))
        self._variant = variant

    def check(self, entry: Entry) -> None:
        if "move" in entry and "moves" not in entry:
            raise InputError(_TELEMETRY)
        super().check(entry)
        if (other := _recorded_variant(entry)) and other != self._variant:
            raise InputError(f"this is a game of {other.name}, so {_advice(other)}")

    def explain(self, broken: Mapping[int, LoggedGame]) -> dict[int, str]:
        """For the first few, a variant in which they are whole and legal."""
        found = dict[int, str]()
        whole = ((number, game) for number, game in broken.items() if game.winner is not None)
        some = dict(islice(whole, MOST_RETRIED))
        for other in (*_JUDGES, *starmap(Variant, product(PITS, STONES, (False, True)))):
            left = [
                n for n in some if n not in found and max(some[n].moves, default=0) < other.pits
            ]
            if left and other != self._variant:
                faults = replay(KalahEngine(other), [some[number] for number in left])[2]
                cause = f"its moves make a whole game of {other.name}, so {_advice(other)}"
                found |= {number: cause for at, number in enumerate(left) if at not in faults}
        return found

    def refusal(self, cause: str, problems: Sequence[Problem], file: str = "") -> InputError:
        if any(problem.cause == _TELEMETRY for problem in problems):
            return InputError(f"{_TELEMETRY} log: the games are in mancala_games.jsonl")
        return super().refusal(cause, problems, file)


def _advice(variant: Variant) -> str:
    model = _JUDGES.get(variant)
    return f"review it with {f'--model {model}' if model else 'a --model of that variant'}"


def _recorded_variant(entry: Entry) -> Variant | None:
    """A name that is not one of ours says nothing about the game."""
    try:
        return Variant.named(str(entry.get("variant")).strip().lower())
    except InputError:
        return None


def usual_judge(files: Iterable[bytes]) -> str | None:
    """The shipped model for the variant that most games record, or None if most record none."""
    names = Counter[bytes]()
    for data in files:
        names.update(recorded := re.findall(rb'"variant"\s*:\s*"([^"]*)"', data))
        names[b""] += data.count(b'"moves"') - len(recorded)
    commonest = max(names, key=names.__getitem__, default=b"").strip().lower()
    return next((_JUDGES[one] for one in _JUDGES if one.name.encode() == commonest), None)
