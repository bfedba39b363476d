"""The page and a model as a set of files, to serve on loopback or to write for another host."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from pathlib import Path

from mancala.client.weights import KalahWeights
from mancala.web.server import INDEX, MEDIA_TYPES, FileServer
from selfplay_common.errors import InputError
from selfplay_common.files import write_atomically
from selfplay_common.reading import naming

WEIGHTS = "mancala_weights.bin.gz"
SIGNATURE = b'<meta name="generator" content="selfplay play">'
"""A mark in the index page, so that an earlier export can be told from somebody else's site."""


def site_files(model: KalahWeights) -> dict[str, bytes]:
    """Every file of the site by name, the index first."""
    page = resources.files("mancala.web") / "page"
    names = [file.name for file in page.iterdir() if Path(file.name).suffix in MEDIA_TYPES]
    names.sort(key=lambda name: (name != INDEX, name))
    return {name: (page / name).read_bytes() for name in names} | {WEIGHTS: model.to_bytes(WEIGHTS)}


def serve(model: KalahWeights, port: int, announce: Callable[[str], None]) -> None:
    """Serve until Ctrl-C. Port 0 is any free one; `announce` gets the URL once it answers."""
    with FileServer(site_files(model), port) as server, suppress(KeyboardInterrupt):
        announce(server.url)
        server.serve_forever()


def write_site(model: KalahWeights, folder: Path) -> None:
    """Write the site into `folder`, replacing no file but those of an earlier export."""
    files = site_files(model)
    with naming(f"cannot write the page to {folder}"):
        _check_replaceable(folder, list(files))
        folder.mkdir(parents=True, exist_ok=True)
        # The index goes first, so an interrupted export is recognised and can be run again.
        for name, content in files.items():
            write_atomically(folder / name, content)


def _check_replaceable(folder: Path, names: list[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError("it is not a directory")
    index = folder / INDEX
    exported = index.is_file() and SIGNATURE in index.read_bytes()
    for path in (folder / name for name in names):
        if os.path.lexists(path) and not (exported and path.is_file()):
            raise InputError(f"{path.name} is not from an earlier export; choose another directory")
