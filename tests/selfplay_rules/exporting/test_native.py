"""The export for C, from C and from C#, in a game of three with dice."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import environment
from exports import untrained
from rules_games import TOWER, expected_values

import selfplay
from selfplay_common.errors import InputError
from selfplay_rules.exporting.toolchain import this_platform

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return selfplay.export(untrained(TOWER), out=tmp_path_factory.mktemp("c"), target="C").folder


def check_games(folder, *commands):
    """Each must be a game by the plain rules, whose moves are the best by plain expectimax."""
    if not shutil.which(commands[0][0]):
        pytest.skip(f"needs {commands[0][0]} on PATH")
    variables = environment(LD_LIBRARY_PATH=str(folder / this_platform()), LC_ALL="C")
    for command in commands:
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    rules = untrained(TOWER)._game.engine.rules
    plain, games, checked = rules.functions, done.stdout.splitlines(), 0
    for moves, scores in (game.split("|") for game in games):
        position = plain.start()
        for action, value in np.array(moves.split(), float).reshape(-1, 2):
            if plain.mover(position) >= 0 and position[plain.TURN] >= 2:
                values, checked = expected_values(rules, position), checked + 1
                assert [value, values[int(action)]] == pytest.approx(
                    [np.nanmax(values)] * 2, abs=1e-5
                )
            position = plain.move(position, int(action))
        assert np.array(scores.split(), float) == pytest.approx(plain.result(position), abs=1e-5)
    assert (len(games), checked) == (4, 8)


def test_c_plays_whole_games(folder):
    flags = "-std=c99", "-Wall", "-Werror", "-I.", f"-L{this_platform()}", "-lselfplay"
    check_games(folder, ["cc", HERE / "play.c", *flags, "-o", "play"], ["./play", "weights.bin"])


def test_c_sharp_plays_whole_games_under_mono(folder):
    build = ["mcs", "-warnaserror", HERE / "Play.cs", "Selfplay.cs", "-out:play.exe"]
    check_games(folder, build, ["mono", "play.exe", "weights.bin"])


def test_an_unknown_target_or_platform_is_refused_at_once(tmp_path):
    for options, cause in (
        ({"target": "unity"}, "expected web or c"),
        ({"platforms": ["ios-arm64"]}, "goes with the target c"),
        ({"target": "c", "platforms": ["android"]}, "one of linux-x86_64, linux-arm64"),
    ):
        with pytest.raises(InputError, match=cause):
            selfplay.export("no such model", out=tmp_path, **options)


@pytest.mark.long
def test_every_platform_gets_a_library_of_its_own_kind(tmp_path):
    done = selfplay.export(untrained(TOWER), out=tmp_path, target="c", platforms=["all"])
    starts = {"linux": b"\x7fELF", "android": b"\x7fELF", "macos": b"\xcf\xfa\xed\xfe"}
    starts |= {"windows": b"MZ", "ios": b"!<arch>"}
    libraries = {name: next((tmp_path / name).iterdir()).read_bytes() for name in done.platforms}
    assert len(set(libraries.values())) == 8
    for name, library in libraries.items():
        assert library.startswith(starts[name.partition("-")[0]]) and b"selfplay_think" in library
