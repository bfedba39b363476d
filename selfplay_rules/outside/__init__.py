"""Playing other programs, and being played by them, through the Go Text Protocol (GTP)."""
