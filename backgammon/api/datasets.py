"""People's plays: importing them, training a policy on them, and scoring a model against them."""

import threading

from backgammon.api.model import load_backgammon
from backgammon.importing import import_dataset
from backgammon.importing.report import ImportReport
from backgammon.training.evaluation import describe_scores, on_dataset
from cluster.display import Display
from cluster.run.directory import usual_folder
from cluster.subprocesses import call_in_subprocess
from selfplay.models import Evaluation, Model
from selfplay.runs import Run
from selfplay_rules.arguments import Overrides, PathLike, as_path, as_settings, as_text


def import_matches(
    *sources: PathLike, out: PathLike, black_first: bool | None = None, overwrite: bool = False
) -> ImportReport:
    """Turn match files, BackPolicy's tables, folders or archives into one dataset at `out`.

    `black_first` says whether Black's bar and count off come before White's, in a table whose rows
    do not show it. A dataset at `out` is replaced only with `overwrite`.
    """
    return import_dataset(list(map(as_path, sources)), as_path(out), black_first, overwrite)


def fit(
    dataset: PathLike,
    preset: PathLike | None = None,
    *,
    run_dir: PathLike | None = None,
    overrides: Overrides | None = None,
    quiet: bool = False,
    stop: threading.Event | None = None,
) -> Run:
    """Train a policy on a dataset's plays, or resume the run in `run_dir`.

    `preset` is `policy`, `backpolicy` or a TOML file. The rest is as in `selfplay.train`.
    """
    source, plays, settings = as_text(preset), as_path(dataset), as_settings(overrides)
    folder = as_path(run_dir or usual_folder(source or "policy")).absolute()

    def work(display: Display) -> None:
        from backgammon.training.fitting import fit

        fit(plays, source, folder, settings, display)

    call_in_subprocess(work, quiet=quiet, stop=stop)
    return Run(folder)


def score_plays(
    dataset: PathLike, model: Model | PathLike = "policy", *, held_out: bool = False
) -> Evaluation:
    """How often a model agrees with the plays in positions that it was not trained on.

    With `held_out`, only the tenth of the matches that `fit` keeps back is scored.
    """
    found = on_dataset(load_backgammon(model).weights, as_path(dataset), held_out)
    return Evaluation(found, describe_scores(found))
