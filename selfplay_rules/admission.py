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
from selfplay_common import formats
from selfplay_common.errors import InputError, OtherRulesError
from selfplay_common.reading import naming, read_file
from selfplay_common.user_files import UserFile
from selfplay_rules.rules_file import playthroughs
from selfplay_rules.rules_file.check import check_rules
from selfplay_rules.rules_file.engine import FileEngine, engine_for
from selfplay_rules.rules_file.game import file_game
from selfplay_rules.rules_file.rules import load_rules_afresh
from selfplay_rules.rules_file.weights import VECTORS_FILE

MOST_IMPORTS, IMPORT_SECONDS = 16, 3.0
"""One more import could draw the same random number by luck, so there are many if time allows."""


def with_playthroughs(config: Config, run: RunDirectory) -> Config:
    """The config with the run's playthroughs, which a run that has none records now."""
    engine = engine_for(config.rules.source, compiled=False)
    stored = (run.config() if run.exists else config).rules.playthroughs
    if not (stored and playthroughs.are_of(engine, stored.text)):
        if (vectors := run.champion / VECTORS_FILE).exists() and _has_these_rules(run, config):
            with naming(run.path):
                playthroughs.check_test_vectors(engine, read_file(vectors, formats.SIZE_LIMIT))
        stored = UserFile(name="playthroughs.json", text=playthroughs.record(engine))
    return config.replaced(rules=config.rules.model_dump() | {"playthroughs": stored.model_dump()})


def _has_these_rules(run: RunDirectory, config: Config) -> bool:
    return bool(run.config().rules.source == config.rules.source)


def check(config: Config, warn: Callable[[str], None]) -> None:
    game = file_game(config.rules, config.network.module)
    engine = engine_for(config.rules.source, config.rules.compile)
    if sys.stderr.isatty():
        print("Checking the rules. The first time, this also compiles them.", file=sys.stderr)
    for warning in engine.rules.warnings:
        warn(warning)
    for doubt in check_rules(engine):
        warn(doubt)
    game.labeller.held_out(engine.start())
    if isinstance(file := config.rules.source, UserFile):
        here = playthroughs.record(engine_for(file, compiled=False))
        if not call_in_subprocess(partial(_plays_the_same, file, here)):
            raise KeyboardInterrupt
    game.warm_up()
    if config.network.module:
        from learner.modules import check_module

        check_module(game.layout)


def _plays_the_same(file: UserFile, recorded: str, _: Display) -> bool:
    """Run in a second process, as every actor is."""
    deadline = time.process_time() + IMPORT_SECONDS
    try:
        with redirect_stdout(None):  # The first process has shown what the rules print.
            for _count in range(MOST_IMPORTS):
                playthroughs.replay(FileEngine(load_rules_afresh(file), compiled=False), recorded)
                if time.process_time() > deadline:
                    break
    except OtherRulesError as error:
        raise InputError(
            f"every process would play other rules, since in a second one {error}; give a random "
            "constant a fixed seed"
        ) from error
    return True
