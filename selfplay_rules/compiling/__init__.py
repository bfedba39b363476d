"""Making a user's ordinary Python compile with Numba, and explaining what cannot."""
