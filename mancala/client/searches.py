"""The arguments that say how the game client searches."""

from pydantic import ValidationError

from mancala.settings import ClientSearch
from selfplay_common.errors import InputError
from selfplay_rules.arguments import SearchOptions

_OTHER_NAMES = {"mcts": "puct", "alpha-beta": "alphabeta"}


def client_search(options: SearchOptions) -> ClientSearch:
    name = options.search and str(options.search).lower()
    try:
        return ClientSearch.model_validate(
            options._asdict() | {"search": _OTHER_NAMES.get(name or "", name)}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error,").removeprefix("Input").strip()
        raise InputError(" ".join([*map(str, fault["loc"]), cause])) from error
