"""What the commands for Kalah do, publishing to its client included."""
