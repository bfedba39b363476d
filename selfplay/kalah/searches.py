"""The arguments that say how the game client searches."""

from pydantic import ValidationError

from mancala.settings import ClientSearch
from selfplay._arguments import as_settings
from selfplay_common.errors import InputError

_OTHER_NAMES = {"mcts": "puct", "alpha-beta": "alphabeta"}


def client_search(
    search: str | None, milliseconds: float | None, depth: int | None, simulations: int | None
) -> ClientSearch:
    name = search and _OTHER_NAMES.get(str(search).lower(), str(search).lower())
    given = {"milliseconds": milliseconds, "depth": depth, "simulations": simulations}
    try:
        return ClientSearch.model_validate({"search": name, **given})
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error,").removeprefix("Input").strip()
        raise InputError(" ".join([*map(str, fault["loc"]), cause])) from error


def client_settings(
    search: str | None, milliseconds: float | None, depth: int | None, simulations: int | None
) -> list[str]:
    """As overrides of the config's `kalah.client`."""
    given = client_search(search, milliseconds, depth, simulations).given
    return as_settings({"kalah": {"client": given}})
