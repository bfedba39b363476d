"""Kalah: rules, features, search, solver, opponents and the files of the game client."""

from selfplay_common import released

released.install()
