"""The signals that ask a run to stop: Ctrl-C, a spot machine's SIGTERM, a closed terminal."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_NUMBERS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """A signal came before there was anything to save."""


def on_stop(action: Callable[[], object]) -> None:
    for number in _NUMBERS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda *_: action())


def stop_at_once() -> None:
    """From now on a signal raises Stopped, the first time."""

    def stop() -> None:
        on_stop(lambda: None)
        raise Stopped

    def signal_again(dropped: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception in a finaliser or a callback from C, and Numba has many."""
        if not isinstance(dropped.exc_value, Stopped):
            return sys.__unraisablehook__(dropped)
        on_stop(stop)
        threading.Timer(0.1, signal.raise_signal, [signal.SIGTERM]).start()

    sys.unraisablehook = signal_again
    on_stop(stop)


@contextmanager
def handlers_restored() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in _NUMBERS}
    hook = sys.unraisablehook
    try:
        yield
    finally:
        sys.unraisablehook = hook
        for number, handler in before.items():
            signal.signal(number, handler)
