"""The activations of some passes, kept to stand in for those of others."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lesion.patching.taps import Misaligned, Tap, tapped
from lesion.scoring.watch import Pass
from lesion.units.experts import Routing
from lesion.units.sites import Layout, Site
from lesion.units.state import sent

# A site, one of its modules, and which of the tensors there.
_Key = tuple[Site, str, int]


class Recording:
    """What each tap saw in each pass that it `watches`, and the `margins` of those passes.

    It keeps only the units of `layout` that are true in `units`. `places` says where each text's
    tokens lie among the places of all passes. Of experts it keeps the input, which is far smaller
    than the activations that follow from it.
    """

    margins: Tensor

    def __init__(self, layout: Layout, units: np.ndarray) -> None:
        self.units, by_site = units, layout.split(torch.from_numpy(units))
        self._sites = [site for site, own in by_site.items() if own.any()]
        # Of the sites that are kept only in part.
        self._features = {
            site: own.flatten().repeat_interleave(site.features // site.size).nonzero()[:, 0]
            for site, own in by_site.items()
            if site.side != "weight" and not own.all()
        }
        self._passes: dict[Hashable, dict[_Key, Tensor]] = {}
        # The places so far, by whether they are an encoder's.
        self._sizes = {False: 0, True: 0}
        self.bytes = 0
        self.places: dict[Any, list[int]] = {}

    @contextmanager
    def watch(self, model: nn.Module, call: Pass) -> Iterator[None]:
        seen: dict[_Key, Tensor] = {}

        def keep(tap: Tap, *parts: Tensor) -> None:
            if (tap.site, tap.module, 0) in seen:
                raise Misaligned(f"{tap.site.name} runs twice in one pass")
            seen.update({(tap.site, tap.module, n): part.clone() for n, part in enumerate(parts)})

        def keep_activations(tap: Tap, activations: Tensor) -> Tensor:
            axis, features = self._kept_of(tap.site, activations)
            keep(tap, activations if features is None else activations.index_select(axis, features))
            return activations

        def keep_routing(tap: Tap, routing: Routing, output: Tensor) -> Tensor:
            keep(tap, *routing)
            return output

        with tapped(model, call, self._sites, keep_activations, keep_routing):
            yield
        # Only now, since a pass that runs out of memory is made again in smaller batches.
        self._passes[call.items or len(self._passes)] = seen
        self.bytes += sum(part.nbytes for part in seen.values())
        for in_encoder, own in ((False, call), (True, call.encoder or Pass(0))):
            for text, places in own.texts.items():
                self.places[text] = [self._sizes[in_encoder] + place for place in places]
            self._sizes[in_encoder] += own.places

    @property
    def size(self) -> int:
        """The places of all passes."""
        return sum(self._sizes.values())

    def like(self, tap: Tap, seen: Tensor, part: int = 0) -> Tensor:
        """What stands in for a `part` of what a tap has `seen` in a pass on the other side.

        Units that weren't kept stay as they were seen.
        """
        values, key, call = seen.new_zeros(0), (tap.site, tap.module, part), tap.call
        if call.donors is None:
            values = self._passes.get(call.items, {}).get(key, values)
        elif len(rows := self._by_place.get(key, values)) == self._sizes[tap.in_encoder]:
            values = rows[sent(call.donors, rows.device)]
        shape, (axis, features) = list(seen.shape), self._kept_of(tap.site, seen)
        if features is not None:
            shape[axis] = len(features)
        if values.numel() != math.prod(shape):
            raise Misaligned(f"{tap.site.name} doesn't see every position of every item")
        values = values.view(shape)
        return values if features is None else seen.index_copy(axis, features, values)

    def _kept_of(self, site: Site, activations: Tensor) -> tuple[int, Tensor | None]:
        """The axis of the features, and those that are kept unless all are."""
        features = self._features.get(site)
        axis = 1 if site.side == "output" else -1
        return axis, None if features is None else sent(features, activations.device)

    @cached_property
    def _by_place(self) -> dict[_Key, Tensor]:
        joined, passes = {}, self._passes.values()
        for key in {key for seen in passes for key in seen}:
            pieces = [seen.pop(key).flatten(0, -2) for seen in passes if key in seen]
            joined[key] = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
        return joined
