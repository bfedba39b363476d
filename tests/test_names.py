"""What the source's names promise a reader."""

import re
from pathlib import Path

from selfplay_common.packages import GAMES, SHARED

ROOT = Path(__file__).parents[1]


def sources(*packages):
    return {file: file.read_text() for one in packages for file in (ROOT / one).rglob("*.py")}


def test_one_class_has_each_name():
    texts = sources(*SHARED, *GAMES, "selfplay").values()
    names = [name for text in texts for name in re.findall(r"^class ([A-Z]\w*)", text, re.M)]
    assert len(names) > 100 and {name for name in names if names.count(name) > 1} == set()


def test_the_library_and_the_cluster_name_no_game():
    texts = sources("selfplay", "cluster")
    naming = {file.name for file in texts if re.search("kalah|mancala|gammon", texts[file], re.I)}
    assert naming == {"kalah.py", "backgammon.py"}
