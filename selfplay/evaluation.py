"""`evaluate`: a model's scores on a suite, against an opponent, or at the gate."""

from selfplay.matches import Field
from selfplay.models import Evaluation, Model, load_model
from selfplay_common.errors import InputError
from selfplay_rules.arguments import (
    Overrides,
    PathLike,
    SearchOptions,
    as_settings,
    as_text,
    check_whole,
    environment_kept,
)
from selfplay_rules.models.base import MOST_PAIRS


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

    With neither, it gives what the gate measures. `depth` is that of a game client's alpha-beta,
    which is then one of a suite's scores, by default 2. `simulations` is the model's own search.

    Given `search` or `milliseconds`, a model plays as in its game's client, within `depth` or
    `simulations`. A suite then has that score too, as `client`.

    A model `against` it has the same search, as in `match`, unless its name gives it another.
    """
    check_whole("pairs", pairs, 1, MOST_PAIRS)
    check_whole("depth", 2 if depth is None else depth, 1, 8)
    found, settings = load_model(model), as_settings(overrides)
    if search is None and milliseconds is None:
        if simulations and suite and not (against or found._searches_suites):
            raise InputError(f"simulations does not apply to a suite of {found.game}")
        settings += found._search_of(SearchOptions(simulations))
    elif suite is None and against is None:
        raise InputError("the client's search is for a suite, or a match against an opponent")
    else:
        settings += found._search_of(SearchOptions(simulations, search, milliseconds, depth))
        depth = None
    if suite is None and (against := against or found._usual_opponent) is None:
        return found._gate_scores(settings)
    # The players come first, so that a wrong name is refused before the suite is scored.
    field = None if against is None else Field([found, against], None, settings, found.rules)
    scores = Evaluation({})
    if suite is not None:
        scores = found._suite_scores(settings, str(as_text(suite)), depth or 2)
    played = field.evaluation(pairs) if field else scores
    return Evaluation({**scores.measurements, **played.measurements}, played.sentence)
