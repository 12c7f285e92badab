"""Score one task's items under patches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.patching.kept import KEPT
from lesion.patching.memory import Backward, Mean
from lesion.patching.openings import Openings
from lesion.patching.patch import Patch
from lesion.patching.recording import Recording
from lesion.patching.slots import Slots
from lesion.scoring.margins import Read, margins_of, unscored
from lesion.scoring.pool import Pool
from lesion.scoring.twins import TextTwins, Twins
from lesion.units.gating import gated
from lesion.units.sites import Layout
from lesion.units.state import device_of, frozen, room_for, sent

Each = TypeVar("Each")


class Scored(NamedTuple):
    """What was `read` for some `rows`, and their `floor`: the margins once the skill is gone."""

    rows: np.ndarray
    read: Tensor
    floor: Tensor


@dataclass(frozen=True)
class Patcher:
    """Use it inside `running`. Units go by their flat index in `layout`, and items by their row.

    A replaced unit takes its value on the item's twin if `twinned`, and otherwise its entry of
    `means`, or zero. With `shares_passes`, the items of different lanes go through the model
    together. If it `skips_openings`, what an item and its twin begin with runs only once. If only
    some units will be replaced, say which are `in_play`, and only those are recorded. `floors`
    has the twins' margins that are known already, and NaN for the others.
    """

    model: nn.Module
    layout: Layout
    pool: Pool
    twins: Twins | None
    items_per_batch: int
    twinned: bool = False
    means: Mapping[str, Tensor] | None = None
    shares_passes: bool = False
    skips_openings: bool = False
    in_play: np.ndarray | None = None
    floors: np.ndarray | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        KEPT.start_round()
        with frozen(self.model), torch.no_grad():
            yield

    @property
    def _gates_whole_model(self) -> bool:
        """Without twins or lanes no pass needs watching, so any task and any unit will do."""
        return not (self.twinned or self.shares_passes)

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        step = self.items_per_batch
        return (rows[start : start + step] for start in range(0, len(rows), step))

    def intact(self, rows: np.ndarray, read: Read = margins_of) -> Tensor:
        if self.twins is None:
            return self.pool.margins(self.model, rows)
        return self.twins.margins(self.model, rows.tolist(), read=read)

    def scored(
        self,
        rows: np.ndarray,
        lanes: np.ndarray,
        units: Sequence[np.ndarray],
        put_back: bool = False,
        read: Read = margins_of,
    ) -> Iterator[Scored]:
        """Each of `rows` without the `units` of its lane, or with only those `put_back`."""
        if all(np.array_equal(own, units[0]) for own in units):
            lanes, units = np.zeros_like(lanes), units[:1]
        for own_rows, own_lanes, closed in self._sharing_passes(rows, lanes, units):
            gates = self.closing(closed)
            # A twin is run with the item's values put back. A mean has no input to run.
            gates = 1 - gates if put_back and not self.twinned else gates
            on_twins = put_back and self.twinned
            for some in self.batches(own_rows):
                patch = self.patch(some, gates, own_lanes, on_twins)
                if self.skips_openings and self.twinned:
                    patch = replace(patch, openings=self._openings(some))
                found = self.margins(some, patch, on_twins, read)
                yield Scored(some, found, self.floor(some, None if on_twins else patch))

    def _sharing_passes(
        self, rows: np.ndarray, lanes: np.ndarray, by_lane: Sequence[Each]
    ) -> list[tuple[np.ndarray, np.ndarray, Sequence[Each]]]:
        """The same three for each set of items that can go through the model together."""
        if self.shares_passes:
            return [(rows, lanes, by_lane)]
        one_lane = np.zeros_like(lanes)
        return [(rows[lanes[rows] == lane], one_lane, [own]) for lane, own in enumerate(by_lane)]

    def closing(self, units: Sequence[np.ndarray]) -> Tensor:
        """For each lane, the gates that are 0 at its units."""
        gates = torch.ones(len(units), self.layout.size)
        for lane, own in enumerate(units):
            gates[lane, own] = 0
        return gates.to(device_of(self.model))

    def patch(
        self, rows: np.ndarray, gates: Tensor, lanes: np.ndarray, on_twins: bool = False
    ) -> Patch:
        stand_in = self.recorded(rows, not on_twins) if self.twinned else self.means or {}
        return Patch(self.layout, gates, lanes, stand_in)

    def margins(
        self, rows: np.ndarray, patch: Patch, on_twins: bool = False, read: Read = margins_of
    ) -> Tensor:
        if self._gates_whole_model:
            with gated(self.model, self.layout, patch.gates[0], self.means):
                return self.intact(rows, read)
        assert self.twins is not None
        watcher = partial(patch.watch, self.model)
        return self.twins.margins(self.model, rows.tolist(), on_twins, watcher, patch.routes, read)

    def floor(self, rows: np.ndarray, patch: Patch | None) -> Tensor:
        if not self.twinned:
            return torch.zeros(len(rows))
        if (known := self._known_floor(rows)) is not None:
            return known
        recording = self.recorded(rows, True) if patch is None else patch.stand_in
        assert isinstance(recording, Recording)
        return recording.margins

    def _known_floor(self, rows: np.ndarray) -> Tensor | None:
        if self.floors is None or np.isnan(self.floors[rows]).any():
            return None
        return torch.from_numpy(self.floors[rows]).float()

    @torch.no_grad()
    def recorded(self, rows: np.ndarray, of_twins: bool, for_once: bool = False) -> Recording:
        """It has margins only where a `floor` needs them. One `for_once` isn't kept."""
        assert self.twins is not None
        scores = of_twins and not for_once and self._known_floor(rows) is None
        name = self.layout.sites, rows.tobytes(), of_twins
        wanted = np.zeros(self.layout.size, dtype=bool)
        wanted[slice(None) if self.in_play is None else self.in_play] = True
        kept = KEPT.get(self.twins, name)
        if kept and not (wanted > kept.units).any() and (len(kept.margins) or not scores):
            return kept
        recording = Recording(self.layout, wanted | (kept.units if kept else False))
        watcher, read = partial(recording.watch, self.model), margins_of if scores else unscored
        recording.margins = self.twins.margins(
            self.model, rows.tolist(), of_twins, watcher, read=read
        )
        if not for_once:
            KEPT.add(self.twins, name, recording, room_for(self.model))
        return recording

    def _openings(self, rows: np.ndarray) -> Openings:
        assert isinstance(self.twins, TextTwins)
        if (openings := KEPT.get(self.twins, name := rows.tobytes())) is None:
            texts = {row: self.twins.shared_opening(self.model, row) for row in rows.tolist()}
            openings = Openings(self.model, texts)
            KEPT.add(self.twins, name, openings, room_for(self.model))
        return openings

    @torch.enable_grad()
    def gradients(
        self,
        rows: np.ndarray,
        lanes: np.ndarray,
        levels: Sequence[float],
        weight: np.ndarray,
        limit: float,
        slots: Slots | None = None,
    ) -> Iterator[Tensor]:
        """For each lane, with all its gates at its level: the gradient, by each unit's gate, of the
        weighted sum of its items' margins. Margins count up to `limit`. Any `slots` gather the same
        gradients, over all lanes, by token."""
        backward = Backward(self.model)
        for own_rows, own_lanes, own_levels in self._sharing_passes(rows, lanes, levels):
            gates = torch.tensor(own_levels, device=device_of(self.model))[:, None]
            gates = gates.repeat_interleave(self.layout.size, dim=1).requires_grad_()
            for batch in self.batches(own_rows):
                mean = partial(_weighted_mean, len(batch) * weight, limit)
                if self._gates_whole_model:  # Scaled weights must last through the backward pass.
                    within = partial(gated, self.model, self.layout, gates[0], self.means)
                    backward(Mean(partial(mean, self.intact), batch), within)
                else:
                    patched = partial(self._gated, gates, own_lanes, slots)
                    backward(Mean(partial(mean, patched), batch))
            if gates.grad is not None and not gates.grad.isfinite().all():
                raise LesionError("the model gave a gradient that is not finite")
            yield from torch.zeros(gates.shape) if gates.grad is None else gates.grad.cpu()

    def _gated(
        self, gates: Tensor, lanes: np.ndarray, slots: Slots | None, rows: np.ndarray
    ) -> Tensor:
        stand_in = self.recorded(rows, True, for_once=True) if self.twinned else self.means or {}
        read = margins_of if slots is None else partial(slots.margins, rows)
        return self.margins(rows, Patch(self.layout, gates, lanes, stand_in, slots), read=read)


def _weighted_mean(
    weight: np.ndarray,
    limit: float,
    margins_for: Callable[[np.ndarray], Tensor],
    rows: np.ndarray,
    _: nn.Module,
) -> Tensor:
    margins = margins_for(rows)
    return (sent(weight[rows], margins.device, margins.dtype) * margins.clamp(-limit, limit)).mean()
