"""Control characters in names and text are shown, not obeyed."""

import json
import os
import unicodedata

from command import answers, refusal, selfplay
from hypothesis import given
from hypothesis import strategies as st
from test_import import game, mat

from cluster.display import Display
from cluster.run.progress import Counters, Progress
from selfplay_common.terminal import guarded_output, printable

NASTY, SHOWN = "a\x1b]0;b\x07\x9b2J\u202eé", r"a\x1b]0;b\x07\x9b2J\u202eé"
ANY_TEXT = st.text(st.characters() | st.characters(categories=["Cc", "Cs"]))


@given(ANY_TEXT)
def test_only_tabs_and_newlines_stay_of_the_controls(text):
    left = {char for char in printable(text) if unicodedata.category(char) in ("Cc", "Cs")}
    assert left == set(text) & {"\t", "\n"}


@given(ANY_TEXT)
def test_json_is_left_exact(text):
    assert printable(json.dumps(text)) == json.dumps(text)


def test_an_error_spells_out_a_name(tmp_path):
    assert SHOWN in refusal("status", tmp_path / NASTY)


def test_output_spells_out_a_name_and_json_keeps_it(tmp_path):
    (tmp_path / "good.mat").write_bytes(mat([game(0)]))
    (bad := tmp_path / os.fsdecode(NASTY.encode() + b"\xff.mat")).write_text("no match")
    arguments = "backgammon", "import", tmp_path, "--out", tmp_path / f"{NASTY}.npz"
    printed = selfplay(*arguments).stdout
    assert SHOWN in printed and printed.replace("\n", "").isprintable()
    (report,) = answers(*arguments, "--overwrite")
    assert report["dataset"] == str(arguments[-1]) and json.dumps(str(bad)) in json.dumps(report)


def test_the_live_panel_draws_and_what_is_said_beside_it_is_spelt_out(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with guarded_output():
        display = Display()
        display.show(Progress(Counters(), NASTY))
        display.say(NASTY)
        display.warn(NASTY)
        print(NASTY)
        display.close()
    out, errors = capsys.readouterr()
    assert "\x1b[1m" in out and r"\x1b[" not in out and SHOWN in errors
    assert f"{SHOWN}, 0 workers" in out and out.count(f"{SHOWN}\n") == 2
    assert not any(code in out + errors for code in ("\x1b]", "\x07", "\x9b", "\u202e"))
