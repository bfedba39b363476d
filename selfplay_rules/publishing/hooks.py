"""What a `Registration` gives a run that has `publish_to`. Each imports what it needs on use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cluster.run.journal import Event


def check_publishing(directory: str, game: str) -> None:
    from selfplay_rules.publishing.client import client_at

    client_at(directory).check_game(game)


def mirror_event(client: Any, run_id: str, event: "Event") -> None:
    from selfplay_rules.publishing.registry_tags import mirror_publication

    mirror_publication(client, run_id, event)
