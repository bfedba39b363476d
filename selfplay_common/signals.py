"""The signals that ask a run to stop: Ctrl-C, a spot machine's SIGTERM, a closed terminal."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_NUMBERS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """A signal came before there was anything to save."""


def on_stop(action: Callable[[], object]) -> None:
    for number in _NUMBERS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda *_: action())


def stop_at_once() -> None:
    """From now on a signal raises Stopped, the first time."""

    def stop() -> None:
        on_stop(lambda: None)
        raise Stopped

    on_stop(stop)


@contextmanager
def handlers_restored() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in _NUMBERS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
