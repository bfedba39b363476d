"""The tables of games that release 0.1 had, as copies made from the registrations."""

from cluster.registration import registrations
from cluster.run.config import ClusterSettings

SECTIONS = {game.name: game.section for game in registrations()}
GAMES = {game.name: game.make for game in registrations() if not game.trained_by}
FINDERS = {game.name: game.find_initial for game in registrations() if game.find_initial}
WEIGHTS_FILES = tuple(dict.fromkeys(game.weights_file for game in registrations()))
DEFAULT_GAMES_MODELS = dict(registrations()[0].shipped_models)
JOIN_SECONDS = ClusterSettings().wait_seconds
