"""The `Game` that the trainer sees: players, opponents, records and probes."""
