"""What a person sees of a run: a live panel on a terminal or in a notebook, else plain lines."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from typing import IO, Any

from rich import progress as bars
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from cluster.run.progress import Progress
from gate.gate import battery_shares
from selfplay_common.terminal import guarded_output, printable, unguarded

PLAIN_SECONDS = 10.0


def summary(status: Mapping[str, Any]) -> dict[str, str]:
    """Describe a run's status as short phrases, by their labels."""
    rates, gate, champion = status["rates"], status["gate"], status["champion"]
    agreement = [f"{name[10:]} {gate[name]:.1%}" for name in gate if name.startswith("agreement/")]
    held_out = [f"{name[9:]} {gate[name]:.1%}" for name in gate if name.startswith("held_out/")]
    measured = "held out" if held_out else "test positions"
    games = rates.get("games", 0)
    pace = f"{games:,.0f}/s" if games >= 10 or not games else f"{games:.2g}/s"
    if status["state"] == "training" and not games:
        pace = "more are being played"
    mean = {"mean score": f"{gate['mean_score']:,.6g}"} if "mean_score" in gate else {}
    return {
        "time left": str(timedelta(seconds=round(status["seconds_left"]))),
        "games": f"{status['games']:,} ({pace})",
        "steps": f"{status['steps']:,} ({rates.get('samples', 0):,.0f} samples/s)",
        "losses": ", ".join(f"{name} {loss:.4f}" for name, loss in status["losses"].items()) or "-",
        "champion": f"{champion['number']} (step {champion['steps']:,})" if champion else "none",
        **mean,
        "points against": ", ".join(_battery_results(gate)) or "-",
        measured: ", ".join(held_out or agreement) or "-",
    }


def _battery_results(measurements: Mapping[str, float]) -> Iterator[str]:
    """The last candidate's results: points per game if it has those, or else shares."""
    for name, share in battery_shares(measurements).items():
        points = measurements.get(f"points/{name}/mean")
        yield f"{name} {share:.0%}" if points is None else f"{name} {points:+.2f}"


def machines(status: Mapping[str, Any]) -> dict[str, str]:
    """A line for each node of a status."""
    lines = {}
    for number, node in enumerate(status.get("machines", []), start=1):
        work = ", ".join([f"{node['workers']} workers", *node["roles"]])
        doing = work if node["state"] == "ready" else node["state"]
        lines[f"node {number}"] = (
            f"{node['address']}, {node['cpus']} CPUs, {node['gpus']} GPUs: {doing}"
        )
    return lines


def as_table(rows: Mapping[str, object]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for label, value in rows.items():
        table.add_row(Text(printable(label)), Text(printable(str(value))))
    return table


class Screen(Console):
    """The console for all drawing. Any other rich console would have its escape codes spelt out."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)

    @property
    def file(self) -> IO[str]:
        return unguarded(super().file)

    @file.setter
    def file(self, stream: IO[str]) -> None:
        self._file = stream

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)

    def _write_buffer(self) -> None:
        try:
            super()._write_buffer()
        except OSError:  # Such as a terminal that has been closed.
            self.on_broken_pipe()

    def on_broken_pipe(self) -> None:
        """Discard further output and go on. Ctrl-C ends a `tee` before the run has saved."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Display:
    def __init__(self, file: IO[str] | None = None) -> None:
        """Given a `file`, it writes everything there."""
        self._out, self._errors = Screen(), Screen(stderr=True)
        if file:
            self._out.file = self._errors.file = file
        self._live = Live(console=self._out, auto_refresh=False, transient=True)
        self._drawing = ExitStack()
        self._printed = time.monotonic()
        self._cell: Any = None

    def say(self, text: str) -> None:
        self._out.print(text)

    def warn(self, text: str) -> None:
        self._errors.print(f"warning: {text}")

    def show(self, progress: Progress) -> None:
        rows = summary(progress.status())
        panel = {"state": f"{progress.state}, {progress.workers} workers", **rows}
        if self._out.is_jupyter:
            self._show_in_notebook(panel)
        elif self._out.is_terminal:
            if not self._live.is_started:
                self._drawing.enter_context(self._live)
                # The panel takes over the standard streams, and would obey their escape codes.
                self._drawing.enter_context(guarded_output())
            self._live.update(as_table(panel), refresh=True)
        elif progress.rates and time.monotonic() - self._printed >= PLAIN_SECONDS:
            self._printed = time.monotonic()
            self.say(" | ".join(f"{label} {value}" for label, value in rows.items()))

    def _show_in_notebook(self, rows: Mapping[str, str]) -> None:
        from IPython.display import Pretty, display

        text = Pretty("\n".join(f"{label:18}{value}" for label, value in rows.items()))
        if self._cell is None:
            self._cell = display(text, display_id=True)
        else:
            self._cell.update(text)

    def building(self, what: str) -> AbstractContextManager[Callable[[int, int], None]]:
        return building(what)

    def close(self) -> None:
        self._drawing.close()


@contextmanager
def building(what: str) -> Iterator[Callable[[int, int], None]]:
    """A callback that shows progress on standard error, from its first call on."""
    console = Screen(stderr=True)
    bar, shown = bars.Progress(console=console), -1
    task = bar.add_task(f"Building {what}")

    def report(done: int, total: int) -> None:
        nonlocal shown
        if console.is_terminal:
            bar.start()
            bar.update(task, completed=done, total=total)
        elif (tenths := 10 * done // total) > shown:
            shown = tenths
            console.print(
                f"Building {what}, once for this machine: {10 * tenths}%", highlight=False
            )

    try:
        yield report
    finally:
        if console.is_terminal:
            bar.stop()
