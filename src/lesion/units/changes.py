"""What a fine-tune changed in a model, divided among its units."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.products import PIECE
from lesion.units.gating import substituted
from lesion.units.sites import Cut, Layout, Site, output_cuts, projections, widths

# Two models that were trained apart have a cosine near 0 between their matrices.
_RELATED = 0.15


class Changed(NamedTuple):
    """One tensor in either model. Its `cut` spreads the shares in `owners` over it."""

    cut: Cut
    base: Tensor
    tuned: Tensor
    owners: slice

    def blend(self, shares: Tensor) -> Tensor:
        kept = self.cut.spread(shares[self.owners]).to(self.tuned.device)
        return _Blend.apply(kept, self.base, self.tuned)


class _Blend(torch.autograd.Function):
    """As `base.lerp(tuned, kept)`, whose gradient makes two more tensors as large as the weights.

    Fresh memory for those took longer than the model's passes, so this one goes piece by piece.
    """

    @staticmethod
    def forward(context: Any, kept: Tensor, base: Tensor, tuned: Tensor) -> Tensor:
        context.shape, context.ends = kept.shape, (base, tuned)
        return base.to(kept).lerp(tuned.to(kept), kept)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        total = gradient.new_zeros(context.shape)
        whole = torch.atleast_1d(total.expand_as(gradient), gradient, *context.ends)
        rows = max(1, PIECE // whole[1][0].numel())
        for sums, own, base, tuned in zip(*(tensor.split(rows) for tensor in whole), strict=True):
            # Without the expanded axes, it is a view of the totals that this piece adds to.
            sums = sums[tuple(slice(None if step else 1) for step in sums.stride())]
            sums += (tuned.to(own) - base.to(own)).mul_(own).sum_to_size(sums.shape)
        return total, None, None


@dataclass(frozen=True)
class Changes:
    """Each changed weight has an owner: the unit that it leads into or out of, in the order of the
    `layout`, or else its row of a matrix, or its whole vector. There are `size` owners."""

    layout: Layout
    tensors: list[Changed]
    size: int

    @classmethod
    def between(cls, base: nn.Module, tuned: nn.Module, layout: Layout) -> Self:
        of_units = {
            cut.tensor: (cut, slice(start, start + site.size))
            for site, start in zip(layout.sites, layout.starts, strict=True)
            for cut in (*site.cuts, *_incoming(tuned, site, layout))
        }
        tensors, size = [], layout.size
        for name, parameter in tuned.named_parameters():
            now = parameter.detach()
            then = base.get_parameter(name).detach().to(now.device)
            if torch.equal(now, then.to(now)):
                continue
            if name not in of_units:
                cut = Cut(name, tuple(now.shape), 0 if now.ndim > 1 else None)
                count = len(now) if now.ndim > 1 else 1
                of_units[name], size = (cut, slice(size, size + count)), size + count
            cut, owners = of_units[name]
            tensors.append(Changed(cut, then, now, owners))
        if not tensors:
            raise LesionError("the two models have the same weights, so there is nothing to undo")
        return cls(layout, tensors, size)

    def applied(self, model: nn.Module, shares: Tensor) -> AbstractContextManager[None]:
        """Within the block, each owner keeps that share of its change."""
        return substituted(model, {own.cut.tensor: own.blend(shares) for own in self.tensors})

    @torch.no_grad()
    def write_into(self, model: nn.Module, shares: Tensor) -> None:
        for own in self.tensors:
            model.get_parameter(own.cut.tensor).copy_(own.blend(shares))

    def named(self) -> Iterator[tuple[str, str, np.ndarray]]:
        """Each changed unit and each other changed tensor: its name, its place and its owners."""
        layout, starts = self.layout, {own.owners.start for own in self.tensors}
        for site, place, start in zip(layout.sites, layout.site_labels, layout.starts, strict=True):
            owners = np.arange(start, start + site.size * (start in starts))
            yield from zip(
                layout.labels(owners), [place] * len(owners), owners[:, None], strict=True
            )
        for own in (own for own in self.tensors if own.owners.start >= layout.size):
            yield own.cut.tensor, "no unit", np.arange(own.owners.start, own.owners.stop)


def require_same_kind(base: nn.Module, tuned: nn.Module) -> None:
    """That `tuned` could have been trained on from `base`."""
    then, now = dict(base.named_parameters()), dict(tuned.named_parameters())
    for name in sorted(then.keys() ^ now.keys()):
        raise LesionError(f"the two models don't match: only one of them has {name!r}")
    for name in (name for name in now if now[name].shape != then[name].shape):
        raise LesionError(
            f"the two models don't match: {name!r} has the shape {tuple(now[name].shape)}, and "
            f"{tuple(then[name].shape)} in the base"
        )
    cosines = [_cosine(then[name], now[name]) for name in now if now[name].ndim > 1]
    if cosines and np.mean(cosines) < _RELATED:
        raise LesionError(
            "the two models' weights are unrelated, so one is no fine-tune of the other"
        )


def _cosine(one: Tensor, other: Tensor) -> float:
    """Of their first rows, which is enough to tell."""
    first, second = (own.detach()[:64].flatten().float().cpu() for own in (one, other))
    return float(torch.cosine_similarity(first, second, dim=0))


def _incoming(model: nn.Module, site: Site, layout: Layout) -> list[Cut]:
    """The weights that make a site's units: those of layers as wide that are nearer to it than to
    any other site. A matrix that makes queries, keys and values together is wider."""
    if site.side != "input":
        return output_cuts(model, site.name) if site.side == "output" else []
    readers = {module for other in layout.sites for module in other.modules}

    def nearness(name: str, other: Site) -> int:
        one, two = (PurePath(*own.split(".")).parents for own in (name, other.name))
        return len({*one} & {*two})

    return [
        cut
        for name, layer in projections(model).items()
        if name not in readers and widths(layer)[1] == site.features
        if all(
            nearness(name, site) > nearness(name, o)
            for o in layout.sites
            if o is not site and o.features == site.features
        )
        for cut in output_cuts(model, name)
    ]
