"""What a language model would really say, out of its whole vocabulary, where an answer begins."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from lesion.scoring.language import BestOther
from lesion.scoring.margins import Comparisons, margins_of
from lesion.scoring.passes import batches, logits_of
from lesion.scoring.watch import Watcher


def with_first_choices(model: nn.Module, items: Sequence[Comparisons], watcher: Watcher) -> Tensor:
    """Two rows, from one pass: the margins, and a right token's lead over the likeliest other."""
    return margins_of(model, [*items, *map(_against_any_token, items)], watcher).view(2, -1)


def likeliest_tokens(model: nn.Module, items: Sequence[Comparisons], watcher: Watcher) -> Tensor:
    """The model's first choice for each of a few items."""
    inputs = dict.fromkeys(term.inputs for item in items for terms in item for term in terms)
    firsts, chosen = [item[0][0] for item in items], {}
    for batch in batches(model, inputs):
        logits = logits_of(model, batch, watcher).flatten(0, 1)
        for term in (term for term in firsts if term.inputs in batch.places):
            chosen[term] = logits[batch.places[term.inputs][term.position]].argmax().cpu()
    return torch.stack([chosen[term] for term in firsts])


def _against_any_token(item: Comparisons) -> Comparisons:
    found: Comparisons = []
    for first in (next(sums)[0] for filled, sums in groupby(item, bool) if filled):
        assert isinstance(first.token, int)
        rival = first._replace(token=BestOther((first.token,)), weight=-1)
        found += [[first._replace(weight=1), rival], []]
    return found
