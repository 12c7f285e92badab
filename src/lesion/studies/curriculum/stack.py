"""Many seeds of the network as one model, which does no work twice."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lesion.masks.mask import Mask
from lesion.studies.curriculum.arithmetic import HEADS, Problems
from lesion.studies.networks.decoder import Decoder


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
        self._activation = members[0].activation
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
        new = (which & ~self.finished).nonzero()[:, 0]
        for name in self._names:
            self.get_buffer(f"final_{_flat(name)}")[new] = self.stacked(name)[new]
        self.finished |= which

    def final_weights(self, member: int) -> dict[str, Tensor]:
        return {
            name: self.get_buffer(f"final_{_flat(name)}")[member].to("cpu", copy=True)
            for name in self._names
        }

    def forward(self, problems: Problems) -> Tensor:
        """The last position's logits, of shape (seeds, problems, modulus).

        The first block projects each token once. The first two positions are computed once for
        each `a`, and the second block only for the last position.
        """
        count, a, b = problems.modulus, problems.a, problems.b
        tokens, positions = self.stacked("tokens.weight"), self.stacked("positions.weight")
        sign, equals = (tokens[:, count + at, None] for at in (problems.operation, 2))
        distinct = [tokens[:, :count], sign, tokens[:, :count], equals]
        inputs = [rows + positions[:, at, None] for at, rows in enumerate(distinct)]

        attended = self._first_attention(torch.cat(inputs, dim=1), problems)
        residual = [inputs[0], inputs[1].expand_as(inputs[0]), _rows(inputs[2], b)]
        residual.append(inputs[3].expand_as(residual[2]))
        hidden = self._rest("blocks.0", torch.cat(residual, dim=1), attended)

        sizes, last = [count, count, problems.count, problems.count], slice(-problems.count, None)
        normed = self._norm("blocks.1.attention_norm", hidden)
        key, value = (
            self._linear(f"blocks.1.{n}", normed).split(sizes, 1) for n in ("key", "value")
        )
        keys, values = ([_rows(t[0], a), _rows(t[1], a), t[2], t[3]] for t in (key, value))
        query = self._linear("blocks.1.query", normed[:, last])
        read = _mixed([_by_head(query * key).sum(dim=-1) for key in keys], values)
        hidden = self._rest("blocks.1", hidden[:, last], read)
        return self._linear("readout", self._norm("norm", hidden))

    def _first_attention(self, distinct: Tensor, problems: Problems) -> Tensor:
        """Each score is looked up in a table of all the distinct tokens against each other."""
        count, a, b = problems.modulus, problems.a, problems.b
        normed = self._norm("blocks.0.attention_norm", distinct)
        query, key, value = (
            self._linear(f"blocks.0.{n}", normed) for n in ("query", "key", "value")
        )
        table = torch.einsum("sqhd,skhd->sqkh", _by_head(query), _by_head(key)).flatten(1, 2)

        def scores(first: Tensor, *later: Tensor | int) -> list[Tensor]:
            """Of the last of the tokens for each of them."""
            row = torch.zeros_like(first) + (first, *later)[-1] * distinct.shape[1]
            return [_rows(table, row + token) for token in (first, *later)]

        every_a = torch.arange(count, device=a.device).expand(len(a), -1)
        after_a = (count, count + 1 + b, 2 * count + 1)
        own = value.split([count, 1, count, 1], dim=1)
        values = [_rows(own[0], a), own[1], _rows(own[2], b), own[3]]
        last_two = [_mixed(scores(a, *after_a[:end]), values[: end + 1]) for end in (2, 3)]
        return torch.cat([own[0], _mixed(scores(every_a, count), own[:2]), *last_two], dim=1)

    def _rest(self, block: str, residual: Tensor, attended: Tensor) -> Tensor:
        hidden = residual + self._linear(f"{block}.output", attended)
        neurons = self._linear(f"{block}.up", self._norm(f"{block}.mlp_norm", hidden))
        return hidden + self._linear(f"{block}.down", self._activation(neurons))

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        weight, bias = self.stacked(f"{name}.weight"), self.stacked(f"{name}.bias")
        if len(weight) == 1:  # On a CPU the kernels for one model are faster.
            return nn.functional.linear(inputs, weight.squeeze(0), bias.squeeze(0))
        return torch.baddbmm(bias[:, None], inputs, weight.mT)

    def _norm(self, name: str, inputs: Tensor) -> Tensor:
        scale, shift = self.stacked(f"{name}.weight"), self.stacked(f"{name}.bias")
        if len(scale) == 1:
            return nn.functional.layer_norm(inputs, scale.shape[1:], scale[0], shift[0])
        normed = nn.functional.layer_norm(inputs, scale.shape[1:])
        return torch.addcmul(shift[:, None], normed, scale[:, None])


def _rows(table: Tensor, rows: Tensor) -> Tensor:
    """For each seed, its own rows of its own table."""
    offsets = torch.arange(len(table), device=rows.device)[:, None] * table.shape[1]
    return table.flatten(0, 1).index_select(0, (rows + offsets).flatten()).view(*rows.shape, -1)


def _by_head(rows: Tensor) -> Tensor:
    return rows.unflatten(-1, (HEADS, -1))


def _mixed(scores: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    """Attention over at most four positions, where products by element beat a kernel for it."""
    scale = (values[0].shape[-1] / HEADS) ** 0.5
    weights = (torch.stack(list(scores)) / scale).softmax(dim=0)[..., None].unbind()
    mixed = weights[0] * _by_head(values[0])
    for weight, value in zip(weights[1:], values[1:], strict=True):
        mixed = torch.addcmul(mixed, weight, _by_head(value))
    return mixed.flatten(-2)
