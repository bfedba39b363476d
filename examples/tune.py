"""Ray Tune choosing the learning rate: `python examples/tune.py FOLDER [TRIALS]`."""

import os
import sys
import tempfile
from pathlib import Path

# Ray would listen on every interface, report its use, and ask cloud metadata addresses where it is.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ.setdefault("SELFPLAY_CACHE", os.path.expanduser("~/.cache/selfplay"))
home = tempfile.TemporaryDirectory()
os.environ["HOME"] = home.name
Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")

import ray  # noqa: E402
from ray import tune  # noqa: E402
from ray.tune.search import BasicVariantGenerator  # noqa: E402

import selfplay  # noqa: E402

FOLDER = Path(sys.argv[1]).absolute()
EQUAL_WORK = {"lockstep": True, "records": 30_000, "cluster.share.cpus": 2}
os.environ.setdefault("MLFLOW_TRACKING_URI", f"sqlite:///{FOLDER}/mlflow.db")


def trial(choice):
    overrides = EQUAL_WORK | {"tracking.take_alias": False} | choice
    run_dir = FOLDER / tune.get_context().get_trial_id()
    run = selfplay.train("smoke", run_dir=run_dir, overrides=overrides, quiet=True)
    return {"score": selfplay.match(run, "minimax:2").score}


FOLDER.mkdir(parents=True, exist_ok=True)
ray.init(address="local", include_dashboard=False)
results = tune.Tuner(
    # The run reserves its own cores, so Tune's trial must not hold them.
    tune.with_resources(trial, {"memory": 10**9}),
    param_space={"learner.learning_rate": tune.loguniform(1e-3, 3e-2)},
    tune_config=tune.TuneConfig(
        metric="score",
        mode="max",
        search_alg=BasicVariantGenerator(max_concurrent=1),  # Or OptunaSearch(), or your own.
        num_samples=int(sys.argv[2]) if sys.argv[2:] else 8,
    ),
    run_config=tune.RunConfig(storage_path=str(FOLDER / "tune"), verbose=0),
).fit()
print(results.get_best_result().config, results.get_best_result().metrics["score"])
