"""MLflow: the store, the mirror of a run's journal, and the model registry."""

from selfplay_common import released

__getattr__ = released.lookup_for(__name__)
