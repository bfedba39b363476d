"""Reading the names of a game's actions as people type them."""

from collections import defaultdict
from collections.abc import Sequence

from selfplay_common.errors import InputError
from selfplay_common.reading import naming

_LONGEST_RUN = 20_000


class Names:
    def __init__(self, names: Sequence[str], kind: str) -> None:
        """`kind` is what they are the names of."""
        self.names, self._kind = names, kind
        self._exact = {name: number for number, name in enumerate(names)}
        self._folded = defaultdict[str, list[int]](list)
        for number, name in enumerate(names):
            self._folded[name.lower()].append(number)
        self._lengths = sorted({len(name) for name in names})
        self.have_hyphens = any("-" in name for name in names)

    def knows(self, word: str) -> bool:
        """Letter case counts only where two names differ by it."""
        return word in self._exact or len(self._folded.get(word.lower(), ())) == 1

    def number(self, word: str) -> int:
        if not self.knows(word):
            span = f"{self.names[0]} to {self.names[-1]}"
            raise InputError(f"{word!a:.40} is not an {self._kind}: they are {span}")
        return self._exact[word] if word in self._exact else self._folded[word.lower()][0]

    def run(self, word: str, move: int = 1) -> list[int]:
        """The names in a word, such as `f5d6c3`, the first of which is that `move` of a game.

        Numbers of several digits must stand apart.
        """
        readings: dict[int, list[list[str]]] = {0: [[]]}
        """Up to two ways to read the word as far as each place."""
        if (
            self.knows(word)
            or len(word) > _LONGEST_RUN
            or (word.isdigit() and self._lengths != [1])
        ):
            readings[len(word)] = [[word]]
        for start in range(len(word) * (len(word) not in readings)):
            for end in (start + length for length in self._lengths if start in readings):
                if end <= len(word) and self.knows(name := word[start:end]):
                    longer = [[*reading, name] for reading in readings[start]]
                    readings[end] = (readings.get(end, []) + longer)[:2]
        (names, *others), rest = readings[end := max(readings)], word[end:]
        with naming(f"move {move + len(names) * bool(rest)}"):
            if rest:
                self.number(rest if self._lengths[1:] else rest[: self._lengths[0]])
            if others:
                raise InputError(f"{word!a:.40} can be read in two ways: put spaces between moves")
            return [self.number(name) for name in names]
