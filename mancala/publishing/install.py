"""Installing a model in a checkout of the client, and taking it out again."""

import gzip
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from mancala.client.weights import KalahWeights
from mancala.publishing.checkout import PLACES, Checkout, Files, client_version
from mancala.publishing.checks import (
    CLIENT,
    USUAL_SEARCH,
    Comparison,
    check_regression,
    client_files,
    compare,
    match_player,
    same_weights,
)
from mancala.settings import ClientSearch
from selfplay_common.errors import InputError, RunError
from selfplay_common.formats import MAGIC, SIZE_LIMIT
from selfplay_common.reading import gunzip
from selfplay_common.signals import handlers_restored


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


def check_client(directory: Path | str, game: str = CLIENT.name) -> None:
    """Raise InputError unless `directory` is a client that can take the models of `game`."""
    if game != CLIENT.name:
        raise InputError(f"the client plays {CLIENT.name}, so {game} cannot be published")
    _checkout(directory)


def publish_model(
    model: KalahWeights,
    directory: Path | str,
    *,
    force: bool = False,
    dry_run: bool = False,
    if_better: bool = False,
    search: ClientSearch = USUAL_SEARCH,
) -> Publication:
    """Check `model` and install it. A refusal is an InputError, and a failed write a RunError."""
    checkout = _checkout(directory)
    files = client_files(model)
    with checkout.locked():
        repaired = checkout.interrupted()
        if not dry_run:
            _attempt(checkout, checkout.repair)
        before = checkout.installed()
        rival = _rival(before, force)
        if isinstance(rival, KalahWeights) and same_weights(model, rival):
            # Its bytes stay, or every browser would download the same network again.
            files = {**client_files(rival), ".bin": _played(before)}
            files[".bin.gz"] = gzip.compress(files[".bin"], mtime=0)
            rival = "the installed model is the same"
        plan = replace(_plan("publish", checkout, before, files), repaired=repaired)
        if _is_complete(before, files):
            return replace(plan, action="none", written=(), kept=None)
        check_regression(model)
        if force or isinstance(rival, str):
            plan = replace(plan, unmatched="--force was given" if force else str(rival))
        else:
            match = compare(model, rival, search, if_better)
            plays = match_player(model, search).manner
            if not match.passed:
                raise InputError(
                    f"the model is {_shortfall(match, if_better)} the one installed: {match}, "
                    f"playing {plays}; publish --force installs it anyway"
                )
            plan = replace(plan, match=match, plays=plays)
        if not dry_run:
            _attempt(checkout, lambda: checkout.install(files))
    return plan


def roll_back(
    directory: Path | str,
    *,
    dry_run: bool = False,
    replaced_by: Callable[[str, str], KalahWeights] | None = None,
) -> Publication:
    """Restore, byte for byte, what the last publish replaced.

    For a fresh clone, `replaced_by` gives the model that a client's version replaced in a folder.
    """
    checkout = _checkout(directory)
    with checkout.locked():
        repaired, before = checkout.interrupted(), checkout.installed()
        change: Callable[[], None]
        # Whoever repeats an interrupted rollback means that one, and not another after it.
        if repaired == "rollback":
            plan, change = _plan("rollback", checkout, {}, before), checkout.repair
        else:
            if replaced_by and checkout.is_fresh and (data := _played(before)):
                after = client_files(
                    replaced_by(client_version(data), str(checkout.root.resolve()))
                )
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


def _checkout(directory: Path | str) -> Checkout:
    # Path.expanduser raises for an unknown user. This leaves a path that does not exist.
    return Checkout(Path(os.path.expanduser(directory)))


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


def _plan(action: str, checkout: Checkout, before: Files, after: Files) -> Publication:
    replaced, version = (
        client_version(data) if (data := _played(files)) else None for files in (before, after)
    )
    return Publication(
        action,
        str(checkout.root.resolve()),
        version,
        replaced,
        written=tuple(PLACES[suffix] for suffix in after),
        removed=tuple(PLACES[suffix] for suffix in before if suffix not in after),
        kept=str(checkout.folder_of(before)) if before else None,
    )


def _is_complete(found: Files, files: Files) -> bool:
    """Whether `found` equals `files`. The client rebuilds the `.gz`, so only its content counts."""
    if found.keys() != files.keys() or found[".bin"] != files[".bin"]:
        return False
    try:
        sources = (KalahWeights.from_bytes(one[".npz"], ".npz") for one in (found, files))
        return gunzip(found[".bin.gz"], SIZE_LIMIT) == files[".bin"] and same_weights(*sources)
    except InputError:
        return False


def _played(found: Files) -> bytes:
    """The model's bytes as the client would load them. They are empty if it has none."""
    if ".bin" not in found and ".bin.gz" in found:
        with suppress(InputError):
            return gunzip(found[".bin.gz"], SIZE_LIMIT)
    return found.get(".bin", found.get(".bin.gz", b""))


def _rival(found: Files, force: bool) -> KalahWeights | str:
    """The model that the client plays now, or else why there is none to play against.

    Without `force`, raises InputError if the client may be playing one that cannot be matched here.
    """
    if not found.keys() & {".bin", ".bin.gz"}:
        return "no model is installed"
    try:
        rival = KalahWeights.from_bytes(data := _played(found), ".bin")
        if rival.variant != CLIENT:
            raise InputError(f"it is for {rival.variant.name}")
    except InputError as error:
        if force or not data.startswith(MAGIC):
            return f"the installed model cannot be loaded ({error})"
        raise InputError(
            f"no match can be played against the installed model ({error}), which may be the "
            "stronger; publish --force replaces it anyway"
        ) from error
    return rival
