"""Knock out one task in rounds: remove the units with the largest effects, and measure again."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lesion.discovery.balance import FAINT, Balance, margin_limit, unshifted
from lesion.discovery.subject import Subject

_ROUNDS = 8
_ITEMS_PER_ROUND = 64
# A round removes units that account for this share of the margin that is left. It can't take all,
# since effects are first-order, and change as units go.
_BITE, _LAST_BITE = 0.6, 0.9
_LEAST_TRUST = 0.1
# A knockout grows by at most this many times the share of the margin that is left.
_GROWTH = 6
# The margin is gone with this share of it left. The task may still get its items right.
MARGIN_GONE, _LEAD_GONE, _NOTHING = 0.15, 0.25, 0.02
# With this share left, the rest is spread too thin to chase if that takes so many times the units.
_MOSTLY_GONE, _TOO_THIN = 0.35, 20


class Knockouts(NamedTuple):
    """Units in the order chosen. `core` takes the margin; `whole` goes on until answers fail too.

    Only the core shows what a task rests on. The last of a margin yields to any disturbance, even
    to another task's units, which are idle on this task until they are moved to their mean.
    """

    core: Tensor
    whole: Tensor


def blind_knockout(
    subject: Subject,
    items: np.ndarray,
    intact: np.ndarray,
    shares: Tensor,
    errors: Tensor,
    seed: int,
    cost: Tensor | float = 0,
) -> Knockouts:
    """Take one task to chance, by at least one unit and at most half of all.

    `shares` and `errors` are the units' effects on `items`, which belong to that task. A `cost` for
    each unit, such as its effect on other tasks, counts against choosing it.
    """
    rounds = _Rounds(subject, subject.balance.within(items), items, intact, shares, errors, seed)
    left_after: list[tuple[float, Tensor]] = []
    for _ in range(_ROUNDS):
        merits = shrunk(rounds.shares, rounds.doubts) - rounds.left * cost
        bite = rounds.left * (_BITE if rounds.left > MARGIN_GONE else _LAST_BITE)
        if not rounds.remove(rounds.open(merits), bite):
            break
        # With more items of one answer, a unit that only favours it would seem to carry margin.
        balance = subject.balance.within(sample := rounds.draw())
        margins = rounds.measure(sample, balance)
        left_after.append((rounds.left, rounds.removed))
        lingers = _still_right(subject, intact, margins, sample)
        if rounds.left <= (_NOTHING if lingers else MARGIN_GONE):
            break
    most, enough = (
        next((units for left, units in left_after if left <= limit), rounds.units)
        for limit in (_MOSTLY_GONE, MARGIN_GONE)
    )
    return Knockouts(most if len(enough) > _TOO_THIN * len(most) else enough, rounds.units)


def lean_knockout(
    subject: Subject,
    items: np.ndarray,
    intact: np.ndarray,
    shares: Tensor,
    errors: Tensor,
    seed: int,
) -> Tensor:
    """Like the core of a `blind_knockout`, but only of units whose effects are sure.

    It gives up when those have little more to give, so a diffuse task keeps a small knockout.
    """
    rounds = _Rounds(subject, subject.balance, items, intact, shares, errors, seed)
    for _ in range(_ROUNDS):
        sure = rounds.open(rounds.shares - rounds.doubts)
        available = float(rounds.shares[sure > 0].sum())
        bite = _BITE * min(rounds.left, available)
        if available < MARGIN_GONE / 2 or not rounds.remove(sure, bite):
            break
        rounds.measure(rounds.draw(), subject.balance)
        if rounds.left <= MARGIN_GONE:
            break
    return rounds.units


def shrunk(effects: Tensor, doubts: Tensor) -> Tensor:
    """Effects, drawn towards zero by their doubts: one that equals its doubt is halved.

    Subtracting the doubt would rank a unit that carries a whole task, unevenly, below idle ones.
    """
    return effects / (1 + (doubts / effects).square()).nan_to_num(nan=1)


class _Rounds:
    """A search under way: the units `removed`, the share of the margin that is `left`, and the
    other units' `shares` of the intact margin now."""

    def __init__(
        self,
        subject: Subject,
        balance: Balance,
        items: np.ndarray,
        intact: np.ndarray,
        shares: Tensor,
        errors: Tensor,
        seed: int,
    ) -> None:
        self._subject, self._items, self._intact, self._errors = subject, items, intact, errors
        self._rng, self._limit = np.random.default_rng(seed), margin_limit(intact[items])
        self._typical = abs(float(balance.sizes(intact, items, self._limit).mean())) or 1.0
        self._promised = 0.0
        self.removed, self.left, self.shares = torch.zeros(0, dtype=torch.long), 1.0, shares

    @property
    def units(self) -> Tensor:
        """Those removed, or the best one if none was good enough."""
        if len(self.removed):
            return self.removed
        return self._subject.allowed(self.shares).argmax()[None]

    @property
    def doubts(self) -> Tensor:
        """Two standard errors. They shrink less than the margin, as rounds see fewer items."""
        return max(self.left, 0.3) * 2 * self._errors

    def open(self, merits: Tensor) -> Tensor:
        """`merits`, with none for the units that are barred or gone."""
        return self._subject.allowed(merits).index_fill(0, self.removed, 0)

    def remove(self, merits: Tensor, bite: float) -> bool:
        """Remove the best units that account for `bite` of the margin. False if there are none."""
        gone = len(self.removed)
        room = min(self._subject.layout.size // 2 - gone, int((merits > 0).sum()))
        if gone:
            room = min(room, 1 + int(_GROWTH * self.left * gone))
        if room < 1:
            return False
        best = merits.topk(room).indices
        # Where units saturate, effects promise more than their removal has been seen to bring.
        trust = np.clip((1 - self.left) / self._promised, _LEAST_TRUST, 1) if self._promised else 1
        chosen = best[: 1 + int((trust * self.shares[best].cumsum(0) < bite).sum())]
        self.removed = torch.cat([self.removed, chosen])
        self._promised += float(self.shares[chosen].sum())
        return True

    def draw(self) -> np.ndarray:
        return self._rng.permutation(self._items)[:_ITEMS_PER_ROUND]

    def measure(self, sample: np.ndarray, balance: Balance) -> np.ndarray:
        """Renew `shares` and `left` from the `sample`, and return its margins."""
        effects, margins = self._subject.effects(sample, self._limit, self.removed, balance)
        self.shares = effects / (self._typical * len(sample))
        # The sample's mean margin, less what it owes to being easier or harder than is typical.
        before, after = (balance.sizes(m, sample, self._limit) for m in (self._intact, margins))
        slope = np.mean((before - before.mean()) * after) / (before.var() or 1)
        self.left = float(after.mean() - slope * (before.mean() - self._typical)) / self._typical
        return margins


def _still_right(
    subject: Subject, intact: np.ndarray, margins: np.ndarray, sample: np.ndarray
) -> bool:
    """Whether accuracy is well above chance, or would be but for a shift between the answers."""
    centred, balance = unshifted(subject.pool, margins, sample), subject.balance.within(sample)
    centred[np.abs(centred) < FAINT * np.median(np.abs(intact[sample]))] = 0
    fairest = np.where(np.isnan(centred), margins, centred)
    before, *after = (balance.leads(m, sample).sum() for m in (intact, margins, fairest))
    return max(after) > _LEAD_GONE * before
