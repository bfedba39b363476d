"""A self-play trainer for board games. `docs/reference/python.md` describes this interface.

    import selfplay

    run = selfplay.train("smoke", run_dir="runs/first")
    selfplay.match(run.champion, "minimax:4").score

Bad input raises `InputError`, and work that fails on good input raises `RunError`. Importing this
package is quick: Ray, torch, MLflow and Numba are loaded only by the calls that need them.
"""

from typing import TYPE_CHECKING

from selfplay._loading import exported_lazily
from selfplay_common.errors import InputError, RunError
from selfplay_common.packages import VERSION

if TYPE_CHECKING:
    from cluster.doctor.diagnosis import Diagnosis
    from cluster.registration import Registration, register_game
    from selfplay import backgammon, kalah
    from selfplay.evaluation import evaluate
    from selfplay.kalah.audits import audit
    from selfplay.kalah.publishing import publish, roll_back
    from selfplay.matches import MatchResult, Tournament, match
    from selfplay.models import Evaluation, Model, Prediction, convert, load_model
    from selfplay.runs import Report, Run, Status, open_run, report
    from selfplay.sweeps import SweepResult, sweep
    from selfplay.tables import Games, games
    from selfplay.training import doctor, train

__version__ = VERSION
__all__ = [
    "Diagnosis",
    "Evaluation",
    "Games",
    "InputError",
    "MatchResult",
    "Model",
    "Prediction",
    "Registration",
    "Report",
    "Run",
    "RunError",
    "Status",
    "SweepResult",
    "Tournament",
    "audit",
    "backgammon",
    "convert",
    "doctor",
    "evaluate",
    "games",
    "kalah",
    "load_model",
    "match",
    "open_run",
    "publish",
    "register_game",
    "report",
    "roll_back",
    "sweep",
    "train",
]
__getattr__, __dir__ = exported_lazily(__name__)
