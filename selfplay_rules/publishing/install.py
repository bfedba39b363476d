"""Installing a model in a client's folder, and taking it out again."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from selfplay_common.errors import InputError, RunError
from selfplay_common.signals import handlers_restored
from selfplay_rules.arguments import SearchOptions
from selfplay_rules.models.rules_model import RulesModel
from selfplay_rules.publishing.checkout import Checkout, Files, client_version
from selfplay_rules.publishing.client import Client
from selfplay_rules.publishing.match import Comparison, compare


@dataclass(frozen=True)
class Publication:
    """What was done to a checkout, or in a dry run what would be."""

    action: str
    """One of "publish", "rollback", and "none" if the model was there already."""
    directory: str
    version: str | None
    """The client's version of the model now installed. A rollback may leave no model."""
    replaced: str | None
    """The client's version of the model that was there."""
    written: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    kept: str | None = None
    """The folder that holds the files that were there."""
    match: Comparison | None = None
    unmatched: str | None = None
    """Why a publish played no match."""
    repaired: str | None = None
    """The interrupted "publish" or "rollback" that was finished first."""
    plays: str | None = None
    """How the new model chose its moves in the match."""


def publish_model(
    model: RulesModel,
    checkout: Client,
    options: SearchOptions,
    *,
    force: bool = False,
    dry_run: bool = False,
    if_better: bool = False,
) -> Publication:
    """Check `model` and install it. A refusal is an InputError, and a failed write a RunError."""
    checkout.check_game(model.game)
    game, player = checkout.contender(model, options)
    with checkout.locked():
        repaired = checkout.interrupted()
        if not dry_run:
            _attempt(checkout, checkout.repair)
        before = checkout.installed()
        try:
            rival = "--force was given" if force else checkout.rival(model, before, options)
        except InputError as error:
            raise InputError(
                f"no match can be played against the installed model ({error}), which may be the "
                "stronger; publish --force replaces it anyway"
            ) from error
        files = checkout.files_of(model, before)
        plan = replace(_plan("publish", checkout, before, files), repaired=repaired)
        if files == before:
            return replace(plan, action="none", written=(), kept=None)
        checkout.check(model)
        if isinstance(rival, str):
            plan = replace(plan, unmatched=rival)
        elif (match := compare(game, player, rival, if_better)).passed:
            plan = replace(plan, match=match, plays=player.manner)
        else:
            raise InputError(
                f"the model is {_shortfall(match, if_better)} the one installed: {match}, "
                f"playing {player.manner}; publish --force installs it anyway"
            )
        if not dry_run:
            _attempt(checkout, lambda: checkout.install(files))
    return plan


def roll_back(
    checkout: Client,
    *,
    dry_run: bool = False,
    replaced_by: Callable[[str, str], RulesModel] | None = None,
) -> Publication:
    """Restore, byte for byte, what the last publish replaced.

    For a fresh clone, `replaced_by` gives the model that a client's version replaced in a folder.
    """
    with checkout.locked():
        repaired, before = checkout.interrupted(), checkout.installed()
        change: Callable[[], None]
        # Whoever repeats an interrupted rollback means that one, and not another after it.
        if repaired == "rollback":
            plan, change = _plan("rollback", checkout, {}, before), checkout.repair
        else:
            if replaced_by and checkout.is_fresh and (data := checkout.played(before)):
                model = replaced_by(client_version(data), str(checkout.root.resolve()))
                after = checkout.files_of(model, before)
            else:
                after = checkout.previous()
            plan = _plan("rollback", checkout, before, after)
            change = partial(checkout.roll_back, after)
        if not dry_run:
            _attempt(checkout, change)
    return replace(plan, repaired=repaired)


def _shortfall(match: Comparison, if_better: bool) -> str:
    if if_better:
        return "not clearly stronger than"
    return "not shown to be about as strong as" if match.passed is None else "weaker than"


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off stop signals until after the block. A mask would not cover libraries' threads."""
    if threading.current_thread() is not threading.main_thread():
        yield  # Python runs handlers on the main thread alone, so none interrupts this one.
        return
    held: list[int] = []
    try:
        with handlers_restored():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda caught, _: held.append(caught))
            yield
    finally:
        for caught in held:
            signal.raise_signal(caught)


def _attempt(checkout: Checkout, change: Callable[[], None]) -> None:
    try:
        with _signals_held():
            change()
    except OSError as error:
        advice = "; repeat the command to finish the job" if checkout.interrupted() else ""
        raise RunError(f"cannot write in {checkout.root}: {error}{advice}") from error


def _plan(action: str, checkout: Client, before: Files, after: Files) -> Publication:
    replaced, version = (
        client_version(data) if (data := checkout.played(files)) else None
        for files in (before, after)
    )
    return Publication(
        action,
        str(checkout.root.resolve()),
        version,
        replaced,
        written=tuple(map(checkout.place_of, after)),
        removed=tuple(checkout.place_of(key) for key in before if key not in after),
        kept=str(checkout.folder_of(before)) if before else None,
    )
