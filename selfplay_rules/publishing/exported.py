"""A folder that `export` writes, and that `publish` then updates."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cluster.games import make_compiler
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming, read_file
from selfplay_common.serving import MOST_SIMULATIONS
from selfplay_rules.arguments import SearchOptions, check_whole
from selfplay_rules.exporting import toolchain
from selfplay_rules.exporting.bundle import INDEX, MANIFEST, Manifest, Target, bundle
from selfplay_rules.models.rules_model import RulesModel
from selfplay_rules.publishing.checkout import Files
from selfplay_rules.publishing.client import SAME, Client
from selfplay_rules.training.game import RulesGame
from selfplay_rules.training.players import SteadyPlayer

MATCH_SIMULATIONS = 64
_SIGNATURE = b'<meta name="generator" content="selfplay play">'
"""A mark in the page, which tells an export that has no manifest from somebody else's site."""


class ExportedClient(Client):
    """The key of each file is its path."""

    marker, called = MANIFEST, "a folder that `export` wrote"
    checked = "The exported player agrees with Python's."

    @property
    def game(self) -> str:  # type: ignore[override]
        return _manifest_in(self.root).game

    def check_game(self, game: str) -> None:
        super().check_game(game)
        toolchain.check_installed()

    def keys_in(self, folder: Path) -> list[str]:
        names = _manifest_in(folder).names if (folder / MANIFEST).exists() else []
        # The set that a repair replaced may have files of two versions, and a manifest of one.
        found = () if folder == self.root else sorted(folder.rglob("[!.]*"))
        others = (path.relative_to(folder).as_posix() for path in found if path.is_file())
        return [*(name for name in others if name not in names), *names]

    def roll_back(self, after: Files | None = None) -> None:
        with naming(self.root):
            self.check_replaceable(after or self.previous())
        super().roll_back(after)

    def played(self, files: Files) -> bytes:
        return files.get(Manifest.read(files[MANIFEST]).model, b"")

    def files_of(self, model: RulesModel, before: Files) -> Files:
        old = Manifest.read(before[MANIFEST])
        if not (parts := model._export_parts()).has_board and old.has_board:
            raise InputError(
                "the page has a board, and this model's rules have no page_board: name the file "
                "that has with --rules, or resume the run with that file"
            )
        files = bundle(parts, old.target, old.platforms)
        new = Manifest.read(files.pop(MANIFEST))
        if all(before.get(name) == data for name, data in files.items()):
            return before
        self.check_replaceable(files)
        new.earlier = [name for name in old.files if name in before and name not in files]
        return {name: before[name] for name in new.earlier} | files | {MANIFEST: new.to_bytes()}

    def rival(self, model: RulesModel, before: Files, options: SearchOptions) -> SteadyPlayer | str:
        game, data = model._game, self.played(before)
        if not data:
            raise InputError(f"{Manifest.read(before[MANIFEST]).model} is missing")
        if data == model.weights.to_bytes(".bin"):
            return SAME
        installed = game.opened(data, ".bin", make_compiler(game))
        return game.player_of(installed, options.simulations or MATCH_SIMULATIONS)

    def contender(
        self, model: RulesModel, options: SearchOptions
    ) -> tuple[RulesGame, SteadyPlayer]:
        if options.name_a_client:
            raise InputError("an exported player has our own search, so give only simulations")
        simulations = MATCH_SIMULATIONS if options.simulations is None else options.simulations
        check_whole("simulations", simulations, 1, MOST_SIMULATIONS)
        return model._game, model._game.player_of(model._trained, simulations)

    def export(self, files: Files) -> None:
        """Write an export, replacing no file but those of an earlier one. It may be repeated."""
        self.check_replaceable(files)
        self.root.mkdir(parents=True, exist_ok=True)
        with self.locked():
            if not self.is_fresh:  # A rollback must find what this replaces, as after a publish.
                self.install(files)
                return
            self.repair()
            stale = [name for name in self.keys_in(self.root) if name not in files]
            # Until the end, the manifest names all that is ours, whether it is old or new.
            interim = Manifest.read(files[MANIFEST]).model_copy(update={"earlier": stale})
            for name, data in [(MANIFEST, interim.to_bytes()), *files.items()][:-1]:
                (self.root / name).parent.mkdir(exist_ok=True)
                write_atomically(self.root / name, data)
            for name in stale:
                (self.root / name).unlink(missing_ok=True)
            write_atomically(self.root / MANIFEST, files[MANIFEST])

    def check_replaceable(self, names: Iterable[str]) -> None:
        ours, index = self.keys_in(self.root), self.root / INDEX
        ours += [INDEX] * (index.is_file() and _SIGNATURE in index.read_bytes())
        for name in names:
            if os.path.lexists(path := self.root / name) and not (name in ours and path.is_file()):
                raise InputError(f"{name} is not from an earlier export; choose another directory")


def export(model: RulesModel, folder: Path, target: Target, platforms: Sequence[str]) -> Manifest:
    """Nothing is written unless the player has passed its check."""
    with naming(failure := f"cannot export to {folder}"):
        if os.path.lexists(folder) and not folder.is_dir():
            raise InputError("it is not a directory")
        (client := ExportedClient(folder)).check_replaceable([INDEX] * (target == "web"))
    files = bundle(model._export_parts(), target, platforms)
    with naming(failure):
        client.export(files)
    return Manifest.read(files[MANIFEST])


def _manifest_in(folder: Path) -> Manifest:
    with naming(folder / MANIFEST):
        return Manifest.read(read_file(folder / MANIFEST, 2**20))
