"""A run on Ray: the session, the nodes, placement, supervision, the actors and the driver."""
