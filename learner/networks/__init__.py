"""The kinds of network that the learner trains, and their layers."""
