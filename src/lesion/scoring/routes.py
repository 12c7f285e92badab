"""Line a text up with its twin, token by token."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lesion.scoring.batching import Exchange, Routed, Tokens, common_length


class Routes(NamedTuple):
    """How texts meet a patch: the lane of an item's row at each position, and, where the other
    side stands in, the places at which its texts were `recorded`. Each row's first tokens
    may be `known`."""

    lane: Callable[[int, int], int]
    recorded: Mapping[Any, Sequence[int]] | None = None
    known: Mapping[int, tuple[int, ...]] | None = None

    def routed(self, row: int, own: Any, donor: Any, shift: int, causal: bool) -> Routed | Exchange:
        """An item's inputs on their way through the patch. In those of its `donor`, the answer
        lies `shift` positions later. An encoder reads no answer, so there the ends line up."""
        if not isinstance(own, Exchange):
            return self._lined_up(row, own, donor, shift, donor, causal)
        longer = len(donor.source) - len(own.source)
        return Exchange(
            self._lined_up(row, own.source, donor.source, longer, donor.source, causal),
            self._lined_up(row, own.target, donor.target, shift, donor, causal),
        )

    def _lined_up(
        self, row: int, tokens: Any, donor: Tokens, shift: int, key: object, causal: bool
    ) -> Routed:
        """Each token with its lane, and with the place, among those of `key`, that stands in."""
        positions = range(len(tokens))
        if self.recorded is None:
            return Routed(tokens, (0,) * len(tokens), tuple(self.lane(row, at) for at in positions))
        common, places = common_length(tokens, donor), self.recorded[key]
        # Until they differ, a causal model's twin has the item's own values. One lane for all such
        # tokens lets texts share them.
        lanes = (0 if causal and at < common else self.lane(row, at) for at in positions)
        donors = (places[at] for at in lined_up(tokens, donor, shift))
        return Routed(tokens, tuple(donors), tuple(lanes), self.known[row] if self.known else ())


def lined_up(tokens: Tokens, donor: Tokens, shift: int) -> list[int]:
    """For each token, the position of the one in `donor` that stands for it.

    What both begin with lines up from the start, and the rest by the `shift`. Where the donor is
    shorter, its first token that differs stands for several.
    """
    common, end = common_length(tokens, donor), len(donor) - 1
    return [at if at < common else min(max(at + shift, common), end) for at in range(len(tokens))]
