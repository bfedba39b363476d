"""A run on disk: its config, directory, journal, checkpoints and ladder."""
