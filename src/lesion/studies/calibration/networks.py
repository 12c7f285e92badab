"""Tiny residual networks into which neurons can be planted.

Two blocks read and write a stream of features. The stream is seen in a random basis, so no weight,
channel or position belongs to one feature.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

Shape = Literal["mlp", "conv", "transformer"]

# The stream: two factors, a one-hot context, a word, the factors as attention brings them, and
# the two answers.
A, B = 0, 1
CONTEXTS = (2, 3, 4, 5)
WORD = (6, 7)
SEEN_A, SEEN_B = 8, 9
ANSWER_A, ANSWER_B = 10, 11
WIDTH = 12

HIDDEN = (48, 16)
HEADS = 4


@dataclass(frozen=True)
class Neuron:
    """Weights by feature of the stream. `owner` is the one task that it serves, if there is one."""

    reads: dict[int, float]
    writes: dict[int, float]
    bias: float = 0
    owner: str | None = None
    block: int = 0


class Block(nn.Module):
    def __init__(self, hidden: int, shape: Shape) -> None:
        super().__init__()
        self.up = (
            nn.Conv2d(WIDTH, hidden, 3, padding=1) if shape == "conv" else nn.Linear(WIDTH, hidden)
        )
        self.down = nn.Conv2d(hidden, WIDTH, 1) if shape == "conv" else nn.Linear(hidden, WIDTH)

    def forward(self, stream: Tensor) -> Tensor:
        return stream + self.down(self.up(stream).relu())


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.num_heads = HEADS
        self.query, self.key, self.value = (nn.Linear(WIDTH, 2 * HEADS) for _ in range(3))
        self.out_proj = nn.Linear(2 * HEADS, WIDTH)

    def forward(self, stream: Tensor) -> Tensor:
        query, key, value = (
            layer(stream).unflatten(-1, (HEADS, 2)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = (query @ key.mT).softmax(dim=-1) @ value
        return stream + self.out_proj(mixed.transpose(1, 2).flatten(2))


class Network(nn.Module):
    """Gives one logit for each of the two answers."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.attention = Attention() if shape == "transformer" else nn.Identity()
        self.blocks = nn.Sequential(*(Block(hidden, shape) for hidden in HIDDEN))
        self.readout = nn.Linear(WIDTH, 2)

    def forward(self, stream: Tensor) -> Tensor:
        stream = self.attention(stream)
        stream = self.blocks(stream[:, 0] if self.shape == "transformer" else stream)
        return self.readout(stream.mean(dim=(2, 3)) if self.shape == "conv" else stream)


def as_inputs(features: Tensor, shape: Shape, basis: Tensor) -> Tensor:
    """Features by item, as vectors, as 2 x 2 images or as three tokens."""
    if shape == "mlp":
        return features @ basis.T
    copies = features[:, None].repeat(1, 4 if shape == "conv" else 3, 1)
    copies[:, :, [A, B]] += 0.1 * torch.randn(*copies.shape[:2], 2)
    stream = copies @ basis.T
    return stream.mT.unflatten(2, (2, 2)).contiguous() if shape == "conv" else stream


@torch.no_grad()
def plant(
    network: Network, neurons: list[Neuron], own_heads: bool, basis: Tensor, noise: float
) -> list[str | None]:
    """Write `neurons` into shuffled places, among decoys. Returns each place's owner."""
    for parameter in network.parameters():
        parameter.normal_(0, noise)
    stream, owners = basis.T, []  # A row for each feature.
    network.readout.weight += stream[[ANSWER_A, ANSWER_B]]
    sources = {A: SEEN_A, B: SEEN_B} if network.shape == "transformer" else {}

    for index, block in enumerate(network.blocks.children()):
        assert isinstance(block, Block)
        up, down = block.up.weight, block.down.weight
        if network.shape == "conv":
            up, down = up[:, :, 1, 1], down[:, :, 0, 0]
        own = [neuron for neuron in neurons if neuron.block == index]
        own += [_decoy() for _ in range(HIDDEN[index] - len(own))]
        for place, neuron in enumerate(own[i] for i in torch.randperm(len(own))):
            up[place] += sum(w * stream[sources.get(f, f)] for f, w in neuron.reads.items())
            down[:, place] += sum(w * stream[f] for f, w in neuron.writes.items())
            torch.as_tensor(block.up.bias)[place] += neuron.bias
            owners.append(neuron.owner)

    if isinstance(network.attention, Attention):
        carried = torch.eye(2).repeat(2, 1) / 2 if own_heads else torch.ones(HEADS, 2) / HEADS
        share = carried[torch.randperm(HEADS)].flatten()
        network.attention.value.weight += stream[[A, B]].repeat(HEADS, 1)
        network.attention.out_proj.weight += stream[[SEEN_A, SEEN_B]].repeat(HEADS, 1).T * share
    return owners


def _decoy() -> Neuron:
    """An active neuron that serves neither task."""
    return Neuron({f: float(torch.randn(())) / 2 for f in (A, B, *CONTEXTS, *WORD)}, {})
