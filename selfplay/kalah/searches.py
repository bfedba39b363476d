"""The arguments that say how the game client searches."""

from cluster.run.config import load_config
from mancala.settings import ClientSearch
from selfplay._arguments import as_settings


def client_settings(
    search: str | None, milliseconds: float | None, depth: int | None, simulations: int | None
) -> list[str]:
    """As overrides of the config's `kalah.client`."""
    given = {
        "search": search.lower().replace("-", "") if isinstance(search, str) else search,
        "milliseconds": milliseconds,
        "depth": depth,
        "simulations": simulations,
    }
    return as_settings(
        {f"kalah.client.{key}": given[key] for key in given if given[key] is not None}
    )


def client_search(
    search: str | None, milliseconds: float | None, depth: int | None, simulations: int | None
) -> ClientSearch:
    settings = client_settings(search, milliseconds, depth, simulations)
    found: ClientSearch = load_config("default", settings).kalah.client
    return found
