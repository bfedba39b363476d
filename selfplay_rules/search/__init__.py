"""The batched tree search that Kalah and every game given by its rules share."""
