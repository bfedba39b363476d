"""A board in text."""

from backgammon.engine.rules import BAR, OFF, Boards, pips, turned

_HEIGHT = 5


def draw(board: Boards, own: str = "you", other: str = "the model") -> str:
    """`board` is from the side that is called `own` and drawn as X."""

    def cell(point: int, height: int) -> str:
        count = abs(int(board[point]))
        if height == _HEIGHT < count:
            return str(count)
        return "XO"[int(board[point] < 0)] if count >= height else "." if height == 1 else ""

    def row(cells: list[str], edge: str) -> str:
        halves = ("".join(f"{text:>3}" for text in half) for half in (cells[:6], cells[6:]))
        return f"  {edge}{f' {edge}'.join(halves)} {edge}".rstrip()

    def half(points: range) -> list[str]:
        stacks = ([cell(point, height) for point in points] for height in range(1, _HEIGHT + 1))
        edge = "  +" + ("-" * 19 + "+") * 2
        return [row(list(map(str, points)), " "), edge, *(row(cells, "|") for cells in stacks)]

    def tally(name: str, view: Boards) -> str:
        return f"  {name}: {pips(view[None])[0]} pips, {view[BAR]} on the bar, {view[OFF]} off"

    top, bottom = half(range(13, BAR)), half(range(12, OFF, -1))
    lines = [tally(f"O, {other}", turned(board[None])[0]), *top, row([""] * 12, "|")]
    return "\n".join([*lines, *reversed(bottom), tally(f"X, {own}", board)])
