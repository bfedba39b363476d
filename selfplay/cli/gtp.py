"""`gtp`."""

from typing import Annotated

import typer

import selfplay
from selfplay.cli.options import Model, Rules, Simulations, positive
from selfplay_common.console import arriving, end_on_ctrl_c, only_results, print_result
from selfplay_common.errors import InputError


def gtp(
    model: Model = None,
    seconds: Annotated[
        float | None, typer.Option(callback=positive, max=1e6, help="The time for a move.")
    ] = None,
    simulations: Simulations = None,
    rules: Rules = None,
) -> None:
    """Play as an engine of the Go Text Protocol, on standard input and output."""
    from selfplay_rules.models.rules_model import RulesModel
    from selfplay_rules.outside.server import GtpServer

    if simulations and seconds:
        raise InputError("--simulations and --seconds both limit the search: give one of them")
    with only_results():
        if not isinstance(found := selfplay.load_model(model, rules=rules), RulesModel):
            raise InputError(f"GTP is for two players and no dice, unlike {found.game}")
        server = GtpServer(found._game.notation, found._chooser(simulations, seconds))
        end_on_ctrl_c()
        for line in arriving():
            if isinstance(line, str) and (answer := server.answer(line)):
                print_result(answer.removesuffix("\n"))
            if server.has_quit:
                return
