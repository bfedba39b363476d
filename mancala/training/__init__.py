"""What Kalah adds to the stack's training: labels, opponents, probes and its export."""
