"""Training every trial of a sweep that is not done, each to the same budget."""

import time
from collections.abc import Mapping
from functools import partial

from cluster.display import Display
from cluster.run.config import LONGEST_MINUTES, Config, checked
from cluster.runtime.train import train_config
from cluster.subprocesses import Call
from cluster.sweep.plan import SHARES, SweepPlan, Trial
from cluster.sweep.tuning import connected, run_trials

MOST_AT_ONCE = 16
"""Every trial keeps its driver and its buffer on this machine."""


def train_trials(
    plan: SweepPlan, address: str | None, tags: Mapping[str, str], display: Display
) -> dict[Trial, str]:
    """Returns why each trial that failed did. Raises Stopped on a signal."""
    todo, failures = [trial for trial in plan.trials if not trial.is_done], {}
    done = len(plan.trials) - len(todo)
    stored = plan.stored
    budget = (
        f"{stored.records:,} records"
        if stored.records
        else f"{stored.cpu_seconds:,.0f} CPU seconds"
    )
    display.say(
        f"{len(plan.trials)} trials of {budget} each"
        + (f", of which {done} are done." if done else ".")
    )
    if not todo:
        return {}

    def on_start(number: int) -> None:
        display.say(f"Trial {done + number + 1} of {len(plan.trials)}: {todo[number].name}")

    def on_end(number: int, failure: str | None) -> None:
        if failure or not todo[number].is_done:
            failures[todo[number]] = failure or "it ended before its budget, or with no champion"
            display.warn(f"the trial {todo[number].name} failed: {failures[todo[number]]}")

    # A private Ray changes variables that the trials, which start their own, must not see.
    caller = Call.here()
    with connected(address, plan.config, display.say) as total:
        share = plan.config.cluster.share.cpus or min(
            max(total // len(todo), SHARES[0]), SHARES[-1]
        )
        at_once = min(max(total // share, 1), MOST_AT_ONCE) if address else 1
        calls = []
        for trial in todo:
            config = _config(plan, trial, tags, share if address else None)
            work = partial(_train, config, trial, address, plan.overrides)
            calls.append((caller.doing(work), trial.run.path.with_suffix(".log").absolute()))
        run_trials(calls, at_once, on_start, on_end)
    return failures


def _config(plan: SweepPlan, trial: Trial, tags: Mapping[str, str], share: int | None) -> Config:
    table = (config := trial.setting.config).model_dump(mode="json")
    table["tracking"] |= {"run_name": trial.name[:250], "tags": {**config.tracking.tags, **tags}}
    table["cluster"]["share"]["cpus"] = config.cluster.share.cpus or share
    table |= {
        "seed": trial.seed,
        **{
            key: size for key, size in plan.stored.budget.items() if key not in trial.setting.values
        },
        "minutes": config.minutes if config.lockstep else LONGEST_MINUTES,
        "init": trial.run.config().init if trial.run.exists else plan.first_model(config),
        "publish_to": None,
    }
    return checked(table)


def _train(
    config: Config, trial: Trial, address: str | None, overrides: list[str], display: Display
) -> None:
    overrides = [*overrides, *trial.setting.overrides]
    train_config(config, trial.run, None, address, overrides, display, time.monotonic())
