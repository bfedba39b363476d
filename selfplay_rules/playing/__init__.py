"""A model and people: analysis, levels, the terminal game, audits and reviews."""
