"""`evaluate`: a model's scores on a suite, against an opponent, or at the gate."""

from selfplay._arguments import (
    Overrides,
    PathLike,
    as_settings,
    as_text,
    check_whole,
    environment_kept,
)
from selfplay.matches import Field
from selfplay.models import MOST_PAIRS, Evaluation, Model, load_model
from selfplay_common.errors import InputError


@environment_kept()
def evaluate(
    model: Model | PathLike | None = None,
    *,
    suite: PathLike | None = None,
    against: Model | PathLike | None = None,
    pairs: int = 200,
    depth: int | None = None,
    simulations: int | None = None,
    overrides: Overrides | None = None,
    search: str | None = None,
    milliseconds: float | None = None,
) -> Evaluation:
    """Score a model on a `suite` of solved positions, or in `pairs` of games `against` an opponent.

    With neither, it gives what the gate measures. `depth` is that of the client's alpha-beta, which
    is one of a Kalah suite's scores, by default 2. `simulations` is the model's own search.

    Given `search` or `milliseconds`, a Kalah model plays as in the client, within `depth` or
    `simulations`. A suite then has that score too, as `client`.

    A model `against` it has the same search, as in `match`, unless its name gives it another.
    """
    check_whole("pairs", pairs, 1, MOST_PAIRS)
    check_whole("depth", 2 if depth is None else depth, 1, 8)
    found, settings = load_model(model), as_settings(overrides)
    if search is None and milliseconds is None:
        if simulations and suite and not (against or found._searches_suites):
            raise InputError(f"simulations does not apply to a suite of {found.game}")
        settings += found._search_of(simulations)
    elif suite is None and against is None:
        raise InputError("the client's search is for a suite, or a match against an opponent")
    else:
        settings += found._search_of(simulations, search, milliseconds, depth)
        depth = None
    if suite is None and against is None:
        against = found._usual_opponent
    if against is None:
        return found._measure(settings, as_text(suite), depth or 2)
    # The players come first, so that a wrong name is refused before the suite is scored.
    field = Field([found, against], overrides=settings, rules=found.rules)
    scores = found._measure(settings, as_text(suite), depth or 2).measurements if suite else {}
    played = field.evaluation(pairs)
    return Evaluation({**scores, **played.measurements}, played.sentence)
