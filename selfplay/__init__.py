"""A self-play trainer for board games. `docs/reference/python.md` describes this interface.

    import selfplay

    run = selfplay.train("smoke", run_dir="runs/first")
    selfplay.match(run.champion, "minimax:4").score

Bad input raises `InputError`, and work that fails on good input raises `RunError`. Importing this
package is quick: Ray, torch, MLflow and Numba are loaded only by the calls that need them.
"""

from typing import Any

import lazy_loader

from selfplay_common.packages import VERSION, check_packages

__version__ = VERSION
_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__ and not name.endswith("Error"):
        check_packages()
    return _find(name)
