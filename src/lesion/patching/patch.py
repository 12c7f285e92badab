"""A patch: which units are replaced, for which items, and what stands in for them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lesion.devices import added_at
from lesion.patching.openings import Openings
from lesion.patching.recording import Recording
from lesion.patching.slots import Slots
from lesion.patching.taps import Misaligned, Tap, tapped
from lesion.scoring.routes import Routes
from lesion.scoring.watch import Pass
from lesion.units.experts import Routing, written_by
from lesion.units.gating import along_features, along_units
from lesion.units.sites import Layout, Site
from lesion.units.state import sent


@dataclass(frozen=True)
class Patch:
    """A unit's gate is 1 where it keeps its own value, and 0 where it takes the stand-in's.

    Attributes
    ----------
    gates
        A row for each *lane*, with a column for each unit of `layout`. Lanes let items that need
        different gates share a pass.
    lanes
        The lane of each of a task's items.
    stand_in
        A recording of other inputs, or each site's means. A site without a mean takes zero.
    slots
        What tells the gates' gradients apart by token. Texts must then be read through it.
    openings
        The items' first tokens, which a pass then needn't run.
    """

    layout: Layout
    gates: Tensor
    lanes: np.ndarray
    stand_in: Recording | Mapping[str, Tensor]
    slots: Slots | None = None
    openings: Openings | None = None

    @property
    def routes(self) -> Routes:
        places = self.stand_in.places if isinstance(self.stand_in, Recording) else None
        known = self.openings.places if self.openings else None
        return Routes(lambda row, _: int(self.lanes[row]), places, known)

    @contextmanager
    def watch(self, model: nn.Module, call: Pass) -> Iterator[dict[str, Any]]:
        """Within the block, `call` is patched."""
        on_experts = partial(self._changed_experts, model)
        with tapped(model, call, self._touched, self._changed, on_experts):
            yield self.openings.before(call) if self.openings else {}

    @cached_property
    def _touched(self) -> dict[Site, Tensor]:
        sites = self.layout.sites
        by_site = zip(sites, self.gates.split([site.size for site in sites], dim=1), strict=True)
        return {site: own for site, own in by_site if own.requires_grad or (own < 1).any()}

    def _changed(self, tap: Tap, activations: Tensor) -> Tensor:
        site, (gates, rows) = tap.site, self._gates_at(tap, activations)
        if isinstance(self.stand_in, Recording):
            other = self.stand_in.like(tap, activations)
        else:
            other = along_features(site, self.stand_in.get(site.name, torch.zeros(1)), activations)
        if rows is None:
            return other.lerp(activations, along_units(site, gates[0], activations))
        by_lane = gates.to(activations).repeat_interleave(site.features // site.size, dim=1)
        return _Blend.apply(site, other, activations, by_lane, rows)

    def _changed_experts(self, model: nn.Module, tap: Tap, own: Routing, output: Tensor) -> Tensor:
        """The value of an expert's neuron includes the router's weight, and so is zero for a token
        that goes elsewhere. Only then do all of them together give the twin's output."""
        site, experts = tap.site, model.get_submodule(tap.module)
        gates, lanes = self._gates_at(tap, output)
        replaced = (1 - gates.to(output)).view(-1, *site.shape)
        if lanes is None:
            lanes = output.new_zeros(len(output), dtype=torch.long)
        elif len(lanes) != len(output):
            raise Misaligned(f"{site.name} doesn't see the items one after another")
        output = output - written_by(experts, own, replaced, lanes)
        if not isinstance(self.stand_in, Recording):
            return output
        other = Routing(*(self.stand_in.like(tap, seen, part) for part, seen in enumerate(own)))
        return output + written_by(experts, other, replaced, lanes)

    def _gates_at(self, tap: Tap, beside: Tensor) -> tuple[Tensor, Tensor | None]:
        """Rows of a site's gates, and the row for each place, unless one serves them all."""
        gates, call = self._touched[tap.site], tap.call
        if len(gates) == 1 and self.slots is None:
            return gates, None
        lanes = self.lanes[list(call.items)] if call.lanes is None else call.lanes
        if self.slots is not None:
            present, lanes = np.unique(lanes, return_inverse=True)
            lane, slot = (sent(own, gates.device) for own in np.divmod(present, self.slots.count))
            gates = gates.index_select(0, lane) + self.slots.zeros[tap.site].index_select(0, slot)
        return gates, sent(lanes, beside.device)


class _Blend(torch.autograd.Function):
    """`other.lerp(own, gates[lanes])`. For its gradient that would hold three tensors of that size,
    which is as much as the whole model holds, and this holds one."""

    @staticmethod
    def forward(
        context: Any, site: Site, other: Tensor, own: Tensor, gates: Tensor, lanes: Tensor
    ) -> Tensor:
        if any(context.needs_input_grad):
            context.site = site
            context.save_for_backward(own - other, gates, lanes)
        return other.lerp(own, _spread(site, gates.index_select(0, lanes), own))

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[None, None, Tensor, Tensor, None]:
        gap, gates, lanes = context.saved_tensors
        kept = _spread(context.site, gates.index_select(0, lanes), gap)
        by_place = (slope * gap).sum_to_size(kept.shape).reshape(len(lanes), -1)
        return None, None, slope * kept, added_at(torch.zeros_like(gates), lanes, by_place), None


def _spread(site: Site, by_place: Tensor, activations: Tensor) -> Tensor:
    """One value for each place and feature, in a shape that broadcasts over the activations."""
    if by_place.numel() == activations.numel():
        return by_place.view(activations.shape)
    if len(activations) != len(by_place):
        raise Misaligned(f"{site.name} doesn't see the items one after another")
    others = [1] * (activations.ndim - 2)
    shape = [-1, *others] if site.side == "output" else [*others, -1]
    return by_place.view(len(by_place), *shape)
