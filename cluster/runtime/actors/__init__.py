"""A run's Ray actors. Each is a *role*: a thin wrapper of a plain class that knows nothing of Ray.

Every call on an actor is short. Constructors take nothing, so that creating an actor cannot fail,
and `start` does the setting up. A method named `send_...` returns a pair: a small message for the
driver, and a large value that travels on to another actor as an `ObjectHandle`.
"""
