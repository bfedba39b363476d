"""The name that `selfplay_common` had in release 0.1. Nothing of ours imports it."""

from selfplay_common import released

released.install()
