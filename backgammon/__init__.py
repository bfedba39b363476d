"""Backgammon without the cube: rules, match files, the policy, search and self-play."""

from selfplay_common import released

released.install()
