"""What a game given by its rules goes through before a run trains on it."""

import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial

from cluster.display import Display
from cluster.run.config import Config
from cluster.run.directory import RunDirectory
from cluster.subprocesses import call_in_subprocess
from learner.settings import NO_BOARD
from selfplay_common import formats
from selfplay_common.errors import InputError, OtherRulesError
from selfplay_common.reading import naming, read_file
from selfplay_common.user_files import UserFile
from selfplay_rules.checking.check import check_rules
from selfplay_rules.file_game import file_game
from selfplay_rules.rules_file import playthroughs
from selfplay_rules.rules_file.engine import configured_engine, engine_for, engine_of
from selfplay_rules.rules_file.rules import load_rules, load_rules_afresh
from selfplay_rules.rules_file.weights import INIT, VECTORS_FILE
from selfplay_rules.settings import Source

CHECKING = (
    "Checking the rules. The first time, this also compiles them, which may take a minute or two. "
    "The run's time starts after that."
)
MOST_IMPORTS, IMPORT_SECONDS = 16, 3.0
"""One more import could draw the same random number by luck, so there are many if time allows."""


def for_run(config: Config, run: RunDirectory) -> Config:
    """The config with what its run has settled about the rules, or settles now."""
    rules = config.rules
    if run.exists and (before := run.config()).game == config.game:
        kept = {key: getattr(before.rules, key) for key in ("slots", "score_scale")}
        kept["slots"] = kept["slots"] or 0  # A run that names none has a slot for each action.
        games = before.rules.playthroughs or _recorded(before.rules.source, run)
        with naming(run.path):
            playthroughs.replay(
                engine_for(rules.source, compiled=False), games.text, for_records=True
            )
        rules = rules.model_copy(
            update={key: kept[key] for key in kept if getattr(rules, key) is None}
        )
    else:
        digest, games = load_rules(rules.source).file.digest, rules.playthroughs
        if not (games and playthroughs.are_of(digest, games.text)):
            games = _recorded(rules.source, run)
    engine = configured_engine(rules)
    settled = {
        "playthroughs": games,
        "slots": engine.sizes.slots,
        "score_scale": tuple(engine.value_scale),
    }
    return config.replaced(rules=rules.model_copy(update=settled).model_dump(mode="json"))


def _recorded(source: Source, run: RunDirectory) -> UserFile:
    engine = engine_for(source, compiled=False)
    if (vectors := run.champion / VECTORS_FILE).exists():
        with naming(run.path):
            playthroughs.check_test_vectors(engine, read_file(vectors, formats.SIZE_LIMIT))
    return UserFile(name="playthroughs.json", text=playthroughs.record(engine))


def check(config: Config, warn: Callable[[str], None]) -> None:
    game = file_game(config.rules, config.network.module)
    engine = configured_engine(config.rules)
    print(CHECKING, file=sys.stderr)
    for warning in engine.rules.warnings:
        warn(warning)
    for doubt in check_rules(engine):
        warn(doubt)
    game.labeller.held_out(engine.start(0))
    network = config.network
    if network.is_dense and network.kind == "patterns" and not (config.init or game.layout.board()):
        raise InputError(NO_BOARD)
    if isinstance(file := config.rules.source, UserFile):
        here = playthroughs.record(engine_for(file, compiled=False))
        if not call_in_subprocess(partial(_plays_the_same, file, here)):
            raise KeyboardInterrupt
    game.warm_up()
    for advice in game.advice():
        warn(advice)
    if config.network.module:
        from learner.networks.modules import check_module

        check_module(game.layout)


def _plays_the_same(file: UserFile, recorded: str, _: Display) -> bool:
    """Run in a second process, as every actor is."""
    deadline = time.process_time() + IMPORT_SECONDS
    try:
        with redirect_stdout(None):  # The first process has shown what the rules print.
            for _count in range(MOST_IMPORTS):
                playthroughs.replay(engine_of(load_rules_afresh(file), compiled=False), recorded)
                if time.process_time() > deadline:
                    break
    except OtherRulesError as error:
        cause = str(error).removesuffix(f"; {INIT}")
        raise InputError(
            f"every process would play other rules, since in a second one {cause}; give a random "
            "constant a fixed seed"
        ) from error
    return True
