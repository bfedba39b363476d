"""The errors that reach a user as one line."""


class InputError(ValueError):
    """Something the user gave is wrong. The message is one line that names the cause."""


class RunError(RuntimeError):
    """Work on good input cannot go on. The message is one line that names the cause."""


class OtherRulesError(InputError):
    """A model was trained on other rules than those of the game that it is given to."""
