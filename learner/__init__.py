"""Networks, fast inference, the training step and its checkpoints."""
