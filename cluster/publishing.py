"""`selfplay publish`: install a model in a checkout of the client, or take it out again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from cluster.vetting import CLIENT, Comparison, check_regression, client_files, compare
from common.errors import InputError, RunError
from common.reading import gunzip
from mancala.checkout import PLACES, Checkout, Files, client_version
from mancala.formats import SIZE_LIMIT
from mancala.model import Model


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


def check_client(directory: Path | str, game: str = CLIENT.name) -> None:
    """Raise InputError unless `directory` is a client that can take the models of `game`."""
    if game != CLIENT.name:
        raise InputError(f"the client plays {CLIENT.name}, so {game} cannot be published")
    Checkout(Path(directory).expanduser())


def publish_file(weights: Path, directory: Path | str) -> Publication:
    """`publish_model` for a weights file."""
    return publish_model(Model.load(weights), directory)


def publish_model(
    model: Model, directory: Path | str, *, force: bool = False, dry_run: bool = False
) -> Publication:
    """Check `model` and install it. A refusal is an InputError, and a failed write a RunError."""
    checkout = Checkout(Path(directory).expanduser())
    files = client_files(model)
    with checkout.locked():
        repaired = checkout.interrupted()
        if not dry_run:
            _attempt(checkout, checkout.repair)
        before = checkout.installed()
        plan = replace(_plan("publish", checkout, before, files), repaired=repaired)
        if _is_complete(before, files):
            return replace(plan, action="none", written=(), kept=None)
        check_regression(model)
        rival = "--force was given" if force else _rival(before, files)
        if isinstance(rival, str):
            plan = replace(plan, unmatched=rival)
        elif (match := compare(model, rival)).weaker:
            raise InputError(
                f"the model is weaker than the one installed: it scored {match.score:.1%} ± "
                f"{100 * match.margin_of_error:.1f} in {match.pairs} pairs of games; "
                "publish --force installs it anyway"
            )
        else:
            plan = replace(plan, match=match)
        if not dry_run:
            _attempt(checkout, lambda: checkout.install(files))
    return plan


def roll_back(directory: Path | str, *, dry_run: bool = False) -> Publication:
    """Restore, byte for byte, what the last publish replaced."""
    checkout = Checkout(Path(directory).expanduser())
    with checkout.locked():
        repaired, before = checkout.interrupted(), checkout.installed()
        # Whoever repeats an interrupted rollback means that one, and not another after it.
        if repaired == "rollback":
            plan = replace(_plan("rollback", checkout, {}, before), repaired=repaired)
            change = checkout.repair
        else:
            plan = _plan("rollback", checkout, before, checkout.previous())
            plan, change = replace(plan, repaired=repaired), checkout.roll_back
        if not dry_run:
            _attempt(checkout, change)
    return plan


def _attempt(checkout: Checkout, change: Callable[[], None]) -> None:
    try:
        change()
    except OSError as error:
        advice = "; repeat the command to finish the job" if checkout.interrupted() else ""
        raise RunError(f"cannot write in {checkout.root}: {error}{advice}") from error


def _plan(action: str, checkout: Checkout, before: Files, after: Files) -> Publication:
    replaced, version = (
        client_version(files[".bin"]) if ".bin" in files else None for files in (before, after)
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
    """The client's build makes the `.gz` anew, so only its content counts."""
    if found.keys() != files.keys() or any(found[one] != files[one] for one in (".bin", ".npz")):
        return False
    try:
        return gunzip(found[".bin.gz"], SIZE_LIMIT) == files[".bin"]
    except InputError:
        return False


def _rival(found: Files, files: Files) -> Model | str:
    """The model that the client plays now, or else why there is none to play against."""
    suffix = next((one for one in (".bin", ".bin.gz") if one in found), None)
    if suffix is None:
        return "no model is installed"
    try:
        rival = Model.from_bytes(found[suffix], suffix)
    except InputError as error:
        return f"the installed model cannot be loaded ({error})"
    if rival.variant != CLIENT:
        return f"the installed model plays {rival.variant.name}"
    return "the installed model is the same" if rival.to_bytes(".bin") == files[".bin"] else rival
