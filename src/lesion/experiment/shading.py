"""A few items, with the effect of all units together at each of their tokens."""

from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from lesion.experiment.survey import Survey, Surveyed
from lesion.patching.patcher import Patcher
from lesion.patching.roles import every_token, place_read, roles_of
from lesion.patching.slots import Slots, Sorted, gathered
from lesion.results.positions import ROLES, ShadedItem
from lesion.runs.trials import Trial, Workspace
from lesion.scoring.batching import Tokens, common_length
from lesion.scoring.margins import Comparisons
from lesion.scoring.passes import traits_of
from lesion.scoring.twins import TextTwins
from lesion.scoring.vocabulary import readable
from lesion.units.state import device_of

_ITEMS, _POINTS = 3, 6


class Shade(Trial[list[ShadedItem]]):
    """The ranking gives an item one point of the path, which says little of that item alone. So
    these few go through the whole path."""

    survey: Survey

    def run(self, workspace: Workspace) -> list[ShadedItem]:
        patcher, rows = self.survey.patcher(workspace), _typical(workspace.result(self.survey))
        model, twins = patcher.model, patcher.twins
        assert isinstance(twins, TextTwins)
        with patcher.running():
            items = {row: twins.comparisons(model, row) for row in rows}
            shown = {row: _shown(model, item)[1] for row, item in items.items()}
            effects = _by_token(patcher, items, shown)
            return [_described(model, twins, row, effects[row]) for row in rows]


def _typical(surveyed: Surveyed) -> list[int]:
    """The items whose distance from their twins is nearest to the median."""
    assert surveyed.twins is not None
    intact = dict(zip(surveyed.intact.rows, surveyed.intact.margins, strict=True))
    rows = surveyed.twins.rows
    swings = np.array([intact[row] for row in rows]) - surveyed.twins.floor
    nearest = np.argsort(np.abs(swings - np.median(swings)), kind="stable")
    return [rows[at] for at in nearest[:_ITEMS]]


def _shown(model: Any, item: Comparisons) -> tuple[int, Tokens]:
    """The term of the first sum whose text is shown, and that text as far as the model needs it:
    with the right answer up to its last token, or for a masked model with its first blank."""
    terms = item[0]
    if traits_of(model).kind == "masked":
        return 0, every_token(terms[0].inputs)
    right = (n for n, term in enumerate(terms) if term.weight >= 0 and isinstance(term.token, int))
    at = max(right, key=lambda n: terms[n].position)
    return at, every_token(terms[at].inputs)[: place_read(terms[at]) + 1]


def _by_token(
    patcher: Patcher, items: dict[int, Comparisons], shown: dict[int, Tokens]
) -> dict[int, list[float]]:
    """Integrated gradients, with a slot for each token that is shown and slot 0 for all others.

    An opening that the twin shares has no effect. In slot 0, the items can share it in turn.
    """
    assert isinstance(patcher.twins, TextTwins)
    opening = {row: len(patcher.twins.shared_opening(patcher.model, row)) for row in items}
    *firsts, count = accumulate(map(len, shown.values()), initial=1)
    ranges = {row: range(n, n + len(shown[row])) for row, n in zip(shown, firsts, strict=True)}

    def slots_of(row: int, text: Any) -> tuple[int, ...]:
        common = common_length(tokens := every_token(text), shown[row])
        own = range(opening[row], common)
        return tuple(ranges[row][at] if at in own else 0 for at in range(len(tokens)))

    def of_item(row: int) -> Sorted:
        return [[slots_of(row, term.inputs) for term in terms] for terms in items[row]]

    zeros = torch.zeros(count, 1, device=device_of(patcher.model), requires_grad=True)
    slots = Slots(count, of_item, dict.fromkeys(patcher.layout.sites, zeros))
    rows, one_lane = np.array(list(items)), np.zeros(len(patcher.pool), dtype=int)
    for batch in patcher.batches(rows):  # Kept, so that the twins run once for all points.
        patcher.recorded(batch, of_twins=True)
    weight = np.full(len(patcher.pool), 1 / _POINTS)
    for level in ((np.arange(_POINTS) + 0.5) / _POINTS).tolist():
        list(patcher.gradients(rows, one_lane, [level], weight, np.inf, slots))
    return {row: gathered(zeros)[list(own), 0].tolist() for row, own in ranges.items()}


def _described(model: Any, twins: TextTwins, row: int, effects: list[float]) -> ShadedItem:
    spelled = partial(readable, twins.task.tokenizer)
    item = twins.comparisons(model, row)
    at, tokens = _shown(model, item)
    answer: Any = item[0][at].token
    return ShadedItem(
        item=row + 1,
        tokens=spelled(tokens),
        roles=[ROLES[role] for role in roles_of(model, twins, row)[0][at][: len(tokens)]],
        effects=effects,
        twin="".join(spelled(_shown(model, twins.comparisons(model, row, on_twin=True))[1])),
        answer=spelled([answer])[0],
    )
