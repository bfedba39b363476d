"""The files of an export, for the web or for C, and the manifest that lists them."""

import gzip
import hashlib
import html
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError

from selfplay_common.errors import InputError
from selfplay_common.versioned import Versioned
from selfplay_rules.exporting import toolchain
from selfplay_rules.exporting.assembly import Parts
from selfplay_rules.exporting.build import build
from selfplay_rules.playing.levels import Level

FORMAT_VERSION = 1
MANIFEST, INDEX, MODULE = "export.json", "index.html", "player.mjs"
_WEB = Path(__file__).parent / "web"
_REFERENCE = re.compile(rb'"\./([\w.-]+)"')
"""How one file of the page names another."""

Files = dict[str, bytes]
Name = Annotated[str, Field(pattern=r"^(\w[\w-]*/)?\w[\w.-]*$")]
Target = Literal["web", "c"]


class Manifest(Versioned):
    game: str
    target: Target
    platforms: list[str]
    has_board: bool
    precision: str
    levels: dict[str, Level]
    model: Name
    """The weights file that it was made from, against which `publish` plays."""
    files: list[Name]
    """Each comes after those that it names."""
    earlier: list[Name] = []
    """Those of the version before, for a browser that still has its page."""

    @classmethod
    def read(cls, data: bytes) -> Self:
        try:
            return cls.read_up_to(FORMAT_VERSION, data)
        except ValidationError as error:
            raise InputError("damaged, or not from an export: export to a new folder") from error

    @property
    def names(self) -> list[str]:
        """All of the export's files, in an order in which they may be written."""
        return [*self.earlier, self.model, *self.files, MANIFEST]

    def to_bytes(self) -> bytes:
        return f"{self.model_dump_json(indent=2)}\n".encode()


def platforms_for(target: str, asked: Sequence[str]) -> list[str]:
    if target not in ("web", "c"):
        raise InputError(f"the target is {target!r:.40}, expected web or c")
    if target == "web":
        if asked:
            raise InputError("a platform goes with the target c")
        return []
    if unknown := [name for name in asked if name not in (*toolchain.NATIVE, "all")]:
        known = ", ".join(toolchain.NATIVE)
        raise InputError(f"the platform {unknown[0]!r:.40} is not all or one of {known}")
    wanted = toolchain.NATIVE if "all" in asked else asked or [toolchain.this_platform()]
    return [name for name in toolchain.NATIVE if name in wanted]


def bundle(parts: Parts, target: Target, platforms: Sequence[str] = ()) -> Files:
    """In the order of `Manifest.names`."""
    if target == "web":
        built = build(parts, toolchain.WEB)
        binaries = {toolchain.WEB[name].file: data for name, data in built.libraries.items()}
        files = _site(
            parts, binaries | {"weights.bin.gz": gzip.compress(built.weights, 6, mtime=0)}
        )
    else:
        built = build(
            parts, {x: toolchain.NATIVE[x] for x in (*platforms, toolchain.this_platform())}
        )
        files = {f"{x}/{toolchain.NATIVE[x].file}": built.libraries[x] for x in platforms}
        files |= {x: (toolchain.SOURCES / x).read_bytes() for x in ("selfplay.h", "Selfplay.cs")}
        files["weights.bin"] = built.weights
    model = parts.model.weights.to_bytes(".bin")
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        game=parts.engine.name,
        target=target,
        platforms=[*platforms],
        has_board=parts.has_board and target == "web",
        precision=built.precision,
        levels=dict(built.levels),
        model=_named_for(model, "trained_weights.bin"),
        files=[*files],
    )
    return {manifest.model: model, **files, MANIFEST: manifest.to_bytes()}


def _site(parts: Parts, binaries: Mapping[str, bytes]) -> Files:
    """All but the page, the module and its types are named for their contents."""
    folders = filter(None, (_WEB, parts.page_files))
    sources = {file.name: file.read_bytes() for folder in folders for file in folder.glob("*.*")}
    files: Files = {}

    def linked(name: str) -> bytes:
        return _REFERENCE.sub(lambda found: b'"./%s"' % added(found[1].decode()), sources[name])

    def added(name: str) -> bytes:
        content = binaries.get(name) or linked(name)
        files[name := _named_for(content, name)] = content
        return name.encode()

    page, title = linked(INDEX), parts.told.get("title")
    script = page.partition(b"<script>")[2].partition(b"</script>")[0]
    page = page.replace(b"SCRIPT_HASH", b64encode(hashlib.sha256(script).digest()))
    page = page.replace(b"GAME_TITLE", html.escape(title or parts.engine.name).encode())
    return {**files, "player.d.mts": sources["player.d.mts"], MODULE: linked(MODULE), INDEX: page}


def _named_for(content: bytes, name: str) -> str:
    return name.replace(".", f"-{hashlib.sha256(content).hexdigest()[:12]}.", 1)
