"""Making a game with the full `Game` protocol known."""

from cluster.registration import Registration, register_game

__all__ = ["Registration", "register_game"]
