"""Many seeds of the network as one model, which does no work twice."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lesion.masks.mask import Mask
from lesion.models.decoder import Decoder
from lesion.studies.curriculum.arithmetic import HEADS, Problems


def _flat(name: str) -> str:
    return name.replace(".", "_")


class Stack(nn.Module):
    """Each tensor of `members`, with a first axis for the seed.

    AdamW treats each weight on its own, so under the sum of their losses the members learn as they
    would alone. One that is `finished` keeps the weights that it had then.
    """

    finished: Tensor

    def __init__(self, members: Sequence[Decoder]) -> None:
        super().__init__()
        self._names = [name for name, _ in members[0].named_parameters()]
        self.register_buffer("finished", torch.zeros(len(members), dtype=torch.bool))
        for name in self._names:
            stacked = torch.stack([member.get_parameter(name).detach() for member in members])
            self.register_parameter(_flat(name), nn.Parameter(stacked))
            self.register_buffer(f"final_{_flat(name)}", stacked.clone())

    def stacked(self, name: str) -> Tensor:
        return getattr(self, _flat(name))

    def mask(self, masks: Sequence[Mask]) -> Mask:
        kept = {_flat(site): torch.stack([mask[site] for mask in masks]) for site in masks[0]}
        return Mask.full(self, "weight", include=list(kept)).replace(kept)

    @torch.no_grad()
    def finish(self, which: Tensor) -> None:
        new = which & ~self.finished
        for name in self._names:
            self.get_buffer(f"final_{_flat(name)}")[new] = self.stacked(name)[new]
        self.finished |= new

    def final_weights(self, member: int) -> dict[str, Tensor]:
        return {name: self.get_buffer(f"final_{_flat(name)}")[member] for name in self._names}

    def forward(self, problems: Problems) -> Tensor:
        """The last position's logits, of shape (seeds, problems, modulus).

        The first block projects each token once. The first two positions are computed once for
        each `a`, and the second block only for the last position.
        """
        count, a, b = problems.modulus, problems.a, problems.b
        tokens, positions = self.stacked("tokens.weight"), self.stacked("positions.weight")
        sign, equals = (tokens[:, [count + at]] for at in (problems.operation, 2))
        distinct = [tokens[:, :count], sign, tokens[:, :count], equals]
        inputs = [rows + positions[:, [at]] for at, rows in enumerate(distinct)]

        query, key, value = self._projections("blocks.0", inputs, ("query", "key", "value"))
        keys, values = ([_rows(t[0], a), t[1], _rows(t[2], b), t[3]] for t in (key, value))
        attended = [
            value[0],
            _attend(query[1], key[:2], value[:2]),
            _attend(_rows(query[2], b), keys[:3], values[:3]),
            _attend(query[3], keys, values),
        ]
        residuals = [inputs[0], inputs[1], _rows(inputs[2], b), inputs[3]]
        hidden = [self._rest("blocks.0", *both) for both in zip(residuals, attended, strict=True)]

        key, value = self._projections("blocks.1", hidden, ("key", "value"))
        keys, values = ([_rows(t[0], a), _rows(t[1], a), t[2], t[3]] for t in (key, value))
        last = self._linear("blocks.1.query", hidden[3], "blocks.1.attention_norm")
        last = self._rest("blocks.1", hidden[3], _attend(last, keys, values))
        return self._linear("readout", last, "norm")

    def _projections(
        self, block: str, inputs: list[Tensor], names: Sequence[str]
    ) -> list[Sequence[Tensor]]:
        normed = self._norm(f"{block}.attention_norm", torch.cat(inputs, dim=1))
        sizes = [rows.shape[1] for rows in inputs]
        return [self._linear(f"{block}.{name}", normed).split(sizes, dim=1) for name in names]

    def _rest(self, block: str, residual: Tensor, attended: Tensor) -> Tensor:
        hidden = residual + self._linear(f"{block}.output", attended)
        neurons = self._linear(f"{block}.up", hidden, f"{block}.mlp_norm").relu_()
        return hidden + self._linear(f"{block}.down", neurons)

    def _linear(self, name: str, inputs: Tensor, norm: str | None = None) -> Tensor:
        weight, bias = self.stacked(f"{name}.weight"), self.stacked(f"{name}.bias")
        inputs = inputs if norm is None else self._norm(norm, inputs)
        if len(weight) == 1:  # On a CPU the plain product is the faster kernel.
            return nn.functional.linear(inputs.squeeze(0), weight.squeeze(0), bias.squeeze(0))[None]
        return torch.baddbmm(bias[:, None], inputs, weight.mT)

    def _norm(self, name: str, inputs: Tensor) -> Tensor:
        scale, shift = self.stacked(f"{name}.weight"), self.stacked(f"{name}.bias")
        normed = nn.functional.layer_norm(inputs, inputs.shape[-1:])
        return torch.addcmul(shift[:, None], normed, scale[:, None])


def _rows(table: Tensor, rows: Tensor) -> Tensor:
    """For each seed, its own rows of its own table."""
    offsets = torch.arange(len(table), device=rows.device)[:, None] * table.shape[1]
    return table.flatten(0, 1).index_select(0, (rows + offsets).flatten()).view(*rows.shape, -1)


def _attend(query: Tensor, keys: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    """Over at most four positions, where products by element beat an attention kernel."""

    def by_head(rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (HEADS, -1))

    scores = torch.stack(torch.broadcast_tensors(*(by_head(query * k).sum(-1) for k in keys)))
    weights = (scores / (query.shape[-1] / HEADS) ** 0.5).softmax(dim=0)[..., None].unbind()
    mixed = weights[0] * by_head(values[0])
    for weight, value in zip(weights[1:], values[1:], strict=True):
        mixed = torch.addcmul(mixed, weight, by_head(value))
    return mixed.flatten(-2)
