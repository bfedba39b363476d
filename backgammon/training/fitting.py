"""`selfplay backgammon fit`: the learner on a dataset, with a run directory and MLflow."""

import math
import threading
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from backgammon.policies import policy_from
from backgammon.training.dataset import Dataset
from backgammon.training.imitation import CHOICES, Examples, Imitation
from backgammon.training.scoring import score
from backgammon.training.seen import SeenBoards
from backgammon.weights import SEEN, seen_text
from cluster.display import PLAIN_SECONDS, Display
from cluster.games import make_compiler
from cluster.run.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from cluster.run.config import Config
from cluster.run.directory import RunDirectory, usual_folder
from cluster.run.progress import Counters, Progress
from cluster.runtime.placement import MOST_LEARNER_THREADS, local_node
from cluster.runtime.recording import recorded
from cluster.runtime.sizes import check_fit_memory
from gate.export import checked_export
from learner.learner import Learner
from learner.training import Trainer
from selfplay_common.errors import InputError, RunError
from selfplay_common.seam import Candidate
from selfplay_common.signals import Stopped, handlers_restored, on_stop, stop_at_once

CHECKED_PLAYS = 4000
"""Of the held-out plays, how many are scored after each epoch. The last score uses them all."""
_SHOWN = ("any_first_step_top1", "any_first_step_top10", "whole_play_top1", "whole_play_top10")


def fit(
    dataset: Path,
    source: str | None = None,
    run_dir: Path | None = None,
    overrides: list[str] | None = None,
    display: Display | None = None,
) -> RunDirectory:
    """Train, or resume the run in `run_dir`. With no `source`, a run keeps the config it had."""
    run, display = RunDirectory(run_dir or usual_folder(source or "policy")), display or Display()
    config = run.chosen_config(source, "policy", overrides or [])
    if config.game != "backgammon-policy":
        raise InputError(f"this config is for {config.game} by self-play: use `selfplay train`")
    if config.init or config.records or config.publish_to:
        raise InputError("init, records and publish_to are for `selfplay train`")
    with handlers_restored(), run.claimed():
        try:
            stop_at_once()
            _invoke(config, Dataset.load(dataset), run, display)
        except Stopped:
            display.say("Stopped before training began.")
    return run


def _invoke(config: Config, dataset: Dataset, run: RunDirectory, display: Display) -> None:
    run.changes(config)
    game, saved = Imitation(config.fit.kind), load_checkpoint(run.checkpoints, display.warn)
    check_fit_memory(config, CHOICES)
    training = dataset[~dataset.held_out]
    matches, seen = np.unique(training.matches), SeenBoards().including(training)
    held_out = seen.unseen(dataset[dataset.held_out])
    if saved and not np.array_equal(saved.buffer["matches"], matches):
        raise InputError(f"{run.path} was begun on other matches: choose another --run-dir")
    counters = Counters(**saved.counters) if saved else Counters()
    examples = Examples(training, game.kind, config.seed, counters.samples)
    if not len(examples):
        raise InputError("no play is left to learn from once a tenth of the matches is held out")
    threads = config.cluster.learner_threads or min(local_node(config).cpus, MOST_LEARNER_THREADS)
    trainer = Trainer(game.layout, config.network, config.learner, config.seed, threads)
    if saved:
        trainer.restore(saved.learner)
    display.say(
        f"{'Resuming' if saved else 'Starting'} {run.path}. Plays to learn: {len(examples):,}. "
        f"Matches: {len(matches):,} for training, {len(np.unique(held_out.matches)):,} held out."
    )
    if not held_out:
        display.warn("no held-out match has a position that training lacks, so there are no scores")
    progress = Progress(counters, learner=str(trainer.device), nodes=1)
    fitting = _Fitting(
        config=config,
        game=game,
        run=run,
        display=display,
        progress=progress,
        trainer=trainer,
        matches=matches,
        seen=seen,
        held_out=held_out,
    )
    with recorded(config, game, run, progress, display):
        fitting.train(examples)
        display.say("Bringing MLflow up to date.")
    if progress.state == "finished":
        display.say(f"The policy: {run.champion / game.weights_file}")
    else:
        display.say(f"Saved after {counters.steps:,} steps. The same command resumes.")


@dataclass(frozen=True, kw_only=True)
class _Fitting:
    config: Config
    game: Imitation
    run: RunDirectory
    display: Display
    progress: Progress
    trainer: Trainer
    matches: np.ndarray
    seen: SeenBoards
    held_out: Dataset

    def train(self, examples: Examples) -> None:
        progress, counters, trainer = self.progress, self.progress.counters, self.trainer
        batch, wanted = self.config.learner.batch, self.config.fit.epochs * len(examples)
        learner, stopping = Learner(trainer, examples.draw), threading.Event()
        last_step = trainer.steps + math.ceil((wanted - counters.samples) / batch)
        on_stop(stopping.set)
        progress.state, saved, shown = "training", time.monotonic(), time.monotonic()
        while trainer.steps < last_step and not stopping.is_set():
            epoch, cpu = counters.samples // len(examples), time.process_time()
            stretch = learner.train(1, lambda: trainer.steps / last_step, last_step)
            if stretch.diverged:
                raise RunError("the loss is not a number: lower learner.learning_rate and resume")
            counters.steps, progress.losses = trainer.steps, stretch.losses or progress.losses
            counters.samples += stretch.steps * batch
            counters.seconds += stretch.seconds
            counters.add_cpu("learner", time.process_time() - cpu)
            progress.seconds_left = counters.seconds * (last_step / max(trainer.steps, 1) - 1)
            ended = counters.samples // len(examples) > epoch
            if trainer.steps < last_step and (ended or time.monotonic() - shown > PLAIN_SECONDS):
                sample = self.held_out[:: len(self.held_out) // CHECKED_PLAYS + 1]
                self._report(counters.samples / len(examples), sample if ended else None)
                shown = time.monotonic()
            if time.monotonic() - saved > self.config.cluster.checkpoint_seconds:
                self._save()
                saved = time.monotonic()
            self.run.write_status(progress.status())
        self._save()
        if trainer.steps >= last_step:
            self._export(examples)
        progress.state = "finished" if trainer.steps >= last_step else "interrupted"

    def _report(self, epochs: float, plays: Dataset | None) -> dict[str, float]:
        """Log the progress, with the scores on `plays` if there are any. Gives those."""
        progress, scores = self.progress, {}
        progress.update_rates()
        if plays:
            evaluator = make_compiler(self.game, "float32")(self.trainer.network.weights())
            found = score(policy_from(self.game.kind, evaluator), plays)
            scores = {name: share for name in _SHOWN if (share := found[name]) is not None}
        values = {f"loss/{name}": loss for name, loss in progress.losses.items()}
        if scores:
            progress.gate = {f"held_out/{name}": share for name, share in scores.items()}
            values |= progress.gate
        values |= {"throughput/samples_per_second": progress.rates["samples"], "epochs": epochs}
        self.run.journal.append("metrics", steps=progress.counters.steps, values=values)
        parts = [
            f"epoch {min(epochs, self.config.fit.epochs):.1f} of {self.config.fit.epochs}",
            *(f"loss {loss:.4f}" for loss in progress.losses.values()),
            f"{progress.rates['samples']:,.0f} plays/s",
            *(f"{name} {share:.1%}" for name, share in scores.items()),
        ]
        self.display.say(" | ".join(parts))
        return scores

    def _save(self) -> None:
        state, counters = self.trainer.state(), asdict(self.progress.counters)
        save_checkpoint(
            self.run.checkpoints, Checkpoint(state, {"matches": self.matches}, counters)
        )

    def _export(self, examples: Examples) -> None:
        run, counters, network = self.run, self.progress.counters, self.trainer.network
        if any(run.promotion_facts(one)["steps"] == counters.steps for one in run.promotions()):
            self.display.say("It has had all its epochs: raise fit.epochs to go on.")
            return
        scores = self._report(counters.samples / len(examples), self.held_out)
        inputs = examples.draw(8).features.reshape(-1, self.game.layout.inputs)
        candidate = Candidate(network.weights(), counters.steps, inputs, network.evaluate(inputs))
        provenance = {"training_steps": str(counters.steps), SEEN: seen_text(self.matches)}
        provenance |= self.seen.as_strings()
        facts = {"steps": counters.steps, "score": scores.get("whole_play_top1", 0.0)}
        run.promote(checked_export(self.game, candidate, provenance), facts)
