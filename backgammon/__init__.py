"""Backgammon: rules, match files, the policy, search, the cube and self-play."""

from selfplay_common import released

released.install()
