"""The errors that the library raises."""

from selfplay_common.errors import InputError, RunError

__all__ = ["InputError", "RunError"]
