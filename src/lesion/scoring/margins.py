"""From the sums of terms that an item compares to its margin."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from lesion.scoring.batching import Inputs
from lesion.scoring.language import Term, summed
from lesion.scoring.watch import Watcher, unwatched
from lesion.units.state import sent

# Sums of terms, each a right answer's lead over one rival. An empty list stands between one right
# answer's sums and the next one's. The very first term is at the first telling token of an answer.
Comparisons = list[list[Term]]
# What to make of some items' passes, such as their margins.
Read = Callable[[nn.Module, Sequence[Comparisons], Watcher], Tensor]


def margins_of(
    model: nn.Module, items: Iterable[Comparisons], watcher: Watcher = unwatched
) -> Tensor:
    """Each item's margin: the least of a right answer's sums, for the right answer that is best."""
    answers: list[list[int]] = []

    def each_sum() -> Iterator[list[Term]]:  # One item at a time, since its terms can be large.
        for item in items:
            answers.append([len(list(run)) for filled, run in groupby(item, bool) if filled])
            yield from filter(None, item)

    sums = summed(model, each_sum(), watcher)
    leads = _in_rows(sums, [count for counts in answers for count in counts]).amin(dim=1)
    return _in_rows(leads, list(map(len, answers))).amax(dim=1)


def unscored(model: nn.Module, items: Sequence[Comparisons], watcher: Watcher) -> Tensor:
    """The passes that `margins_of` would make, without the work of the output layer."""
    run_through(model, (t.inputs for item in items for terms in item for t in terms), watcher)
    return torch.zeros(0)


def run_through(model: nn.Module, inputs: Iterable[Inputs], watcher: Watcher) -> None:
    """Only for the `watcher` to see."""
    summed(model, [[Term(own, 0, 0, 0) for own in dict.fromkeys(inputs)]], watcher)


def _in_rows(values: Tensor, lengths: list[int]) -> Tensor:
    """A row for each run of values; one that is shorter than the others repeats its last."""
    if len(values) == len(lengths):
        return values[:, None]
    counts = np.array(lengths)[:, None]
    table = counts.cumsum(axis=0) - counts + np.minimum(np.arange(counts.max()), counts - 1)
    return values[sent(table, values.device)]
