"""From functions on one position to compiled code that plays many at once."""
