"""Sum weighted log probabilities of tokens under a language model, doing as little as it can."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lesion.devices import added_at, is_out_of_memory
from lesion.errors import LesionError
from lesion.products import linear
from lesion.scoring.batching import Batch, Exchange, Inputs, Tokens, tokens_of
from lesion.scoring.budget import shrink
from lesion.scoring.passes import batches, final_states, logits_of, readout_of, traits_of
from lesion.scoring.watch import Watcher, unwatched
from lesion.units.state import device_of, sent

# A masked model reads a copy of the text for each token, so not all of them can be held at once.
_TOKENS_HELD = 2**20
# On a CPU, logits are made and used so many tokens at a time, while they are in its cache.
_TOKENS_PER_PIECE = 1024


class AnyOf(NamedTuple):
    """Any token that is true in `allowed`, apart from those in `but`."""

    allowed: Tensor
    but: Tokens


class BestOther(NamedTuple):
    """The likeliest token of the whole vocabulary, apart from those in `but`."""

    but: Tokens


class Term(NamedTuple):
    """`weight` times the log probability of `token` at `position` of the output for `inputs`."""

    inputs: Inputs
    position: int
    token: int | AnyOf | BestOther
    weight: float


def summed(
    model: nn.Module, sums: Iterable[Sequence[Term]], watcher: Watcher = unwatched
) -> Tensor:
    """The total of each sequence of terms. Equal inputs are run once."""
    pieces = []
    by_input: dict[Inputs, list[tuple[int, Term]]] = {}
    count = held = 0
    for terms in sums:
        if held > _TOKENS_HELD:
            pieces.append(_totals(model, by_input, count, watcher))
            by_input, count, held = {}, 0, 0
        for term in terms:
            readers = by_input.setdefault(term.inputs, [])
            held += 1 if readers else _length(term.inputs)
            readers.append((count, term))
        count += 1
    return torch.cat([*pieces, _totals(model, by_input, count, watcher)])


def _length(inputs: Inputs) -> int:
    return sum(map(_length, inputs)) if isinstance(inputs, Exchange) else len(tokens_of(inputs))


def _totals(
    model: nn.Module, by_input: dict[Inputs, list[tuple[int, Term]]], count: int, watcher: Watcher
) -> Tensor:
    totals = torch.zeros(count, device=device_of(model))
    left, differentiating = dict(by_input), torch.is_grad_enabled()
    while left:
        try:
            for batch in batches(model, list(left)):
                totals = added_at(totals, *_added(model, batch, left, watcher))
                for inputs in batch.places:
                    del left[inputs]
        except RuntimeError as error:
            # With gradients, earlier batches still hold their memory, so the caller takes fewer.
            if differentiating or not is_out_of_memory(error):
                raise
            if not shrink(model):
                raise LesionError(
                    f"{device_of(model)} has too little free memory for even one item. "
                    "Free some, or use shorter items"
                ) from error
    return totals


def _added(
    model: nn.Module, batch: Batch, by_input: dict[Inputs, list[tuple[int, Term]]], watcher: Watcher
) -> tuple[Tensor, Tensor]:
    """Which sums the batch adds to, and what."""
    # The terms of each distribution that a sum reads.
    reads: dict[tuple[int, int], list[Term]] = defaultdict(list)
    for inputs, places in batch.places.items():
        for index, term in by_input[inputs]:
            reads[index, places[term.position]].append(term)
    values = _read(
        _Logits(model, batch, watcher), [place for _, place in reads], list(reads.values())
    )
    device = device_of(model)
    return sent([index for index, _ in reads], device), values.to(device)


class _Logits:
    """A batch's logits, by place. Where the readout is linear, only those that are asked for."""

    def __init__(self, model: nn.Module, batch: Batch, watcher: Watcher) -> None:
        readout = readout_of(model)
        # An adapter or a hook would be passed over, and either may have come since the trial.
        bare = type(readout) is nn.Linear and not readout._forward_hooks
        self._readout = readout if bare and traits_of(model).linear_readout else None
        if self._readout is None:
            self._outputs = logits_of(model, batch, watcher).flatten(0, 1)
        else:  # A model may be spread over several devices.
            states = final_states(model, batch, watcher)
            self._outputs = states.flatten(0, 1).to(self._readout.weight.device)

    def index(self, numbers: Sequence[int]) -> Tensor:
        return sent(numbers, self._outputs.device, torch.long)

    def of_tokens(self, places: Sequence[int], tokens: Tensor) -> Tensor:
        at, readout = self.index(places), self._readout
        if readout is None:
            return self._outputs[at, tokens].float()
        logits = (self._outputs[at].float() * readout.weight[tokens].float()).sum(dim=-1)
        return logits if readout.bias is None else logits + readout.bias[tokens]

    def log_totals(self, places: Sequence[int], sets: Sequence[tuple[int, AnyOf]]) -> Tensor:
        """The log of the summed exponentials: at each of the `places`, then of each of the `sets`,
        which name their place by its number among those."""
        rows, pieces = self.index([row for row, _ in sets]), []
        allowed = _allowed([tokens for _, tokens in sets], self._outputs.device) if sets else None
        for start, logits in self._in_pieces(places):
            pieces.append([logits.logsumexp(dim=1)])
            if allowed is not None:
                among = logits[rows].where(allowed[:, start : start + logits.shape[1]], -torch.inf)
                pieces[-1].append(among.logsumexp(dim=1))
        return torch.stack(list(map(torch.cat, pieces))).logsumexp(dim=0)

    @torch.no_grad()  # The gradient is that of the one token, so it needn't cross the vocabulary.
    def likeliest(self, places: Sequence[int], but: Sequence[Tokens]) -> Tensor:
        values, tokens = [], []
        for start, logits in self._in_pieces(places):
            inside = range(start, start + logits.shape[1])
            barred = [(row, t - start) for row, own in enumerate(but) for t in own if t in inside]
            if barred:
                logits[tuple(map(self.index, zip(*barred, strict=True)))] = -torch.inf
            value, token = logits.max(dim=1)
            values.append(value)
            tokens.append(start + token)
        return torch.stack(tokens).gather(0, torch.stack(values).argmax(dim=0, keepdim=True))[0]

    def _in_pieces(self, places: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Every logit at the `places`, each piece with the number of its first token."""
        rows, readout = self._outputs[self.index(places)], self._readout
        if readout is None:
            yield 0, rows.float()
            return
        size = _TOKENS_PER_PIECE if rows.is_cpu else len(readout.weight)
        # Not slices: where the weights learn, each slice's gradient would be as large as all.
        for number, piece in enumerate(readout.weight.split(size)):
            start = number * size
            bias = None if readout.bias is None else readout.bias[start : start + size]
            yield start, linear(rows, piece, bias).float()


def _read(logits: _Logits, places: list[int], reads: list[list[Term]]) -> Tensor:
    """For each place, the sum of its terms: weighted logits, less the softmax's normaliser."""
    terms = [(read, term) for read, own in enumerate(reads) for term in own]
    singles = [(read, t.token, t.weight) for read, t in terms if not isinstance(t.token, tuple)]
    rivals = [(read, t.token, t.weight) for read, t in terms if isinstance(t.token, BestOther)]
    sets = [(read, t.token, t.weight) for read, t in terms if isinstance(t.token, AnyOf)]
    # Where the weights cancel, as between two one-token answers, so does the normaliser.
    net_weights = [sum(term.weight for term in own) for own in reads]
    normalised = [(read, net) for read, net in enumerate(net_weights) if net]
    # Only these places need every logit.
    wanted = [read for read, _ in normalised] + [read for read, _, _ in sets]
    in_full = dict.fromkeys(places[read] for read in wanted)
    row_of = {place: row for row, place in enumerate(in_full)}

    tokens = logits.index([token for _, token, _ in singles])
    if rivals:
        at = [places[read] for read, _, _ in rivals]
        tokens = torch.cat([tokens, logits.likeliest(at, [rival.but for _, rival, _ in rivals])])
    values = logits.of_tokens([places[entry[0]] for entry in (*singles, *rivals)], tokens)
    if in_full:
        totals = logits.log_totals(list(in_full), [(row_of[places[r]], own) for r, own, _ in sets])
        rows = logits.index([row_of[places[read]] for read, _ in normalised])
        values = torch.cat([values, totals[len(in_full) :], -totals[rows]])

    entries = [*singles, *rivals, *sets, *normalised]
    owners = sent([entry[0] for entry in entries], values.device)
    weights = sent([entry[-1] for entry in entries], values.device, values.dtype)
    return added_at(values.new_zeros(len(reads)), owners, weights * values)


def _allowed(sets: Sequence[AnyOf], device: torch.device) -> Tensor:
    allowed = torch.stack([tokens.allowed for tokens in sets])
    for row, tokens in enumerate(sets):
        allowed[row, list(tokens.but)] = False
    return sent(allowed, device)
