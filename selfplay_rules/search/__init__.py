"""The batched tree search of every game in the stack."""
