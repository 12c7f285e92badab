"""The networks of the odd-one-out studies.

Each is a sequence: a step that prepares the input, numbered blocks, and a head. Every step takes
one tensor and gives one, so the output of the frozen first steps can be computed once and kept.
"""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


def _encoder(prepare: nn.Module, blocks: Iterable[nn.Module], head: nn.Module) -> nn.Sequential:
    numbered = [(f"block{index}", block) for index, block in enumerate(blocks)]
    return nn.Sequential(OrderedDict([("prepare", prepare), *numbered, ("head", head)]))


def split_at(encoder: nn.Sequential, block: int) -> tuple[nn.Sequential, nn.Sequential]:
    """The steps before `block` (negative: from the last block), and the rest, under their names."""
    steps = list(encoder.named_children())
    at = range(1, len(steps) - 1)[block]
    return nn.Sequential(OrderedDict(steps[:at])), nn.Sequential(OrderedDict(steps[at:]))


def matrices(encoder: nn.Module) -> list[str]:
    """The weights that the studies mask: no bias, norm or embedding."""
    weights = encoder.named_parameters()
    return [name for name, weight in weights if weight.ndim > 1 and not name.startswith("prepare")]


class Pixels(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return ((images / 255 - 0.9) / 0.1).contiguous(memory_format=torch.channels_last)


class FirstToken(nn.Module):
    def forward(self, hidden: Tensor) -> Tensor:
        return hidden[:, 0]


def _vision_head(width: int, hidden: int, embedding: int) -> list[nn.Module]:
    return [nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, embedding)]


@dataclass(frozen=True)
class ResNet:
    """Bottleneck blocks with instance norm. The defaults are ResNet50's."""

    depths: tuple[int, ...] = (3, 4, 6, 3)
    width: int = 64
    widen: int = 1
    expansion: int = 4
    stem: int = 7
    hidden: int = 2048
    embedding: int = 128

    def build(self, side: int) -> nn.Sequential:
        stem = [*_convolution(3, self.width, self.stem, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        blocks, channels = [nn.Sequential(*stem)], self.width
        for stage, depth in enumerate(self.depths):
            inner, outer = (self.width * 2**stage * by for by in (self.widen, self.expansion))
            first = Bottleneck(channels, inner, outer, stride=2 if stage else 1)
            rest = (Bottleneck(outer, inner, outer, stride=1) for _ in range(depth - 1))
            blocks.append(nn.Sequential(first, *rest))
            channels = outer
        layers = _vision_head(channels, self.hidden, self.embedding)
        return _encoder(
            Pixels(), blocks, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), *layers)
        )


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return [convolution, nn.InstanceNorm2d(outputs)]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *_convolution(inputs, inner, 1),
            nn.ReLU(),
            *_convolution(inner, inner, 3, stride),
            nn.ReLU(),
            *_convolution(inner, outputs, 1),
        )
        reshapes = stride > 1 or inputs != outputs
        self.shortcut = nn.Sequential(
            *(_convolution(inputs, outputs, 1, stride) if reshapes else [])
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(self.branch(features) + self.shortcut(features))


@dataclass(frozen=True)
class Transformer:
    layers: int
    width: int
    heads: int
    feed_forward: int

    def options(self) -> dict[str, Any]:
        return {
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "intermediate_size": self.feed_forward,
            **NO_DROPOUT,
        }


NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


@dataclass(frozen=True)
class ViT:
    """The defaults are ViT-Base's."""

    shape: Transformer = Transformer(12, 768, 12, 3072)
    patch: int = 16
    hidden: int = 2048
    embedding: int = 128

    def build(self, side: int) -> nn.Sequential:
        from transformers import ViTConfig, ViTModel

        config = ViTConfig(**self.shape.options(), image_size=side, patch_size=self.patch)
        vit = ViTModel(config, add_pooling_layer=False)
        layers = next(module for module in vit.modules() if isinstance(module, nn.ModuleList))
        head = _vision_head(self.shape.width, self.hidden, self.embedding)
        return _encoder(
            nn.Sequential(Pixels(), vit.embeddings),
            layers,
            nn.Sequential(vit.layernorm, FirstToken(), *head),
        )


PADDING = -1


def bert_encoder(bert: Any) -> nn.Sequential:
    """A BertModel as a sequence of steps, from token ids (padded with PADDING) to [CLS].

    Between the steps, one more feature marks the real tokens.
    """
    return _encoder(_Embeddings(bert.embeddings), map(_BertLayer, bert.encoder.layer), _BertHead())


class _Embeddings(nn.Module):
    def __init__(self, embeddings: nn.Module) -> None:
        super().__init__()
        self.embeddings = embeddings

    def forward(self, ids: Tensor) -> Tensor:
        return torch.cat([self.embeddings(ids.clamp(min=0)), (ids != PADDING)[..., None]], dim=-1)


class _BertLayer(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, marked: Tensor) -> Tensor:
        hidden, real = marked[..., :-1], marked[..., -1:]
        hide_padding = (1 - real.mT[:, None]) * torch.finfo(marked.dtype).min
        return torch.cat([self.layer(hidden, attention_mask=hide_padding), real], dim=-1)


class _BertHead(nn.Module):
    def forward(self, marked: Tensor) -> Tensor:
        return marked[:, 0, :-1]
