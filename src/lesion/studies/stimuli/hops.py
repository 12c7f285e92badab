"""Follow a chain of links for a given number of hops."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Split = Literal["train", "validation", "test"]

_REMAINDERS = {"train": range(2, 11), "validation": [0], "test": [1]}


@dataclass(frozen=True)
class Hops:
    """Position i names the node after node i, on one cycle through all nodes. It is asked where
    1, 2, ... `most_hops` more links lead from there. The easy answers teach the hard ones."""

    nodes: int
    most_hops: int

    def draw(self, count: int, split: Split, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Tokens of shape (count, nodes), and answers of shape (count, nodes, most_hops)."""
        reached = [links := self._cycles(count, split, rng)]
        for _ in range(self.most_hops):
            reached.append(np.take_along_axis(links, reached[-1], 1))
        return torch.from_numpy(links), torch.from_numpy(np.stack(reached[1:], axis=2))

    def _cycles(self, count: int, split: Split, rng: np.random.Generator) -> np.ndarray:
        """A checksum of a cycle decides its split, so none is in two."""
        found = np.empty((0, self.nodes), dtype=int)
        while len(found) < count:
            order = rng.permuted(np.tile(np.arange(self.nodes), (2 * count, 1)), axis=1)
            links = np.empty_like(order)
            np.put_along_axis(links, order, np.roll(order, -1, axis=1), 1)
            checksum = links @ np.arange(1, self.nodes + 1) ** 2 % 11
            found = np.vstack([found, links[np.isin(checksum, _REMAINDERS[split])]])
        return found[:count]


def own_link(tokens: Tensor) -> Tensor:
    """An attention mask: each position sees itself and the one that it names.

    Under it, L layers can follow L hops and no more, however wide they are.
    """
    places = torch.arange(tokens.shape[1], device=tokens.device)
    return ((tokens[..., None] == places) | (places[:, None] == places))[:, None]
