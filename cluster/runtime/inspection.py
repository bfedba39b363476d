"""What runs first on a new node. It imports only the standard library, so it can run on any."""

import importlib
import importlib.util
import sys


def find_problem(python: tuple[int, ...]) -> str | None:
    """Why this machine cannot work for a driver whose Python has that major and minor version."""
    if sys.version_info[:2] != python:
        own, needed = (".".join(map(str, one[:2])) for one in (sys.version_info, python))
        return f"it runs Python {own}, and the driver runs {needed}"
    try:
        for module in ("numba", "cluster.runtime.actors.setup"):
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        return f"{sys.executable} lacks the package {error.name}"
    except Exception as error:  # A broken installation may raise anything.
        return f"{sys.executable} cannot import the dependencies: {error}"
    # Importing it would take seconds.
    return (
        None if importlib.util.find_spec("torch") else f"{sys.executable} lacks the package torch"
    )
