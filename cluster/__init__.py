"""Config, Ray wiring, the run directory, MLflow and the command line."""

from selfplay_common import released

released.install()
