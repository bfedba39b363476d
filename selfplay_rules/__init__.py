"""Games given by their rules: the interface, the one shared search, and what trains them."""
