"""The study's models, by name."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.models.copies import seeded
from lesion.models.files import find_files
from lesion.models.hub import loading
from lesion.studies.networks.encoders import (
    NO_DROPOUT,
    PADDING,
    Transformer,
    bert_encoder,
    resnet50,
    small_resnet,
    split_at,
    vit,
)
from lesion.studies.subroutines.stimuli import spelled
from lesion.value import Value

# Each is built for an image's side.
VISION_MODELS: dict[str, Callable[[int], nn.Sequential]] = {
    "resnet50": lambda side: resnet50(),
    "wide-resnet50": lambda side: resnet50(widen=2),
    "vit": lambda side: vit(side, Transformer(12, 768, 12, 3072), 16, hidden=2048, embedding=128),
    "small-resnet": lambda side: small_resnet(),
    "small-wide-resnet": lambda side: small_resnet(widen=2),
    "small-vit": lambda side: vit(side, Transformer(3, 64, 4, 128), 8, hidden=128, embedding=32),
}
# Trained from scratch. Any other name is that of a pretrained BERT.
LANGUAGE_MODELS = {
    "bert-small": Transformer(4, 512, 8, 2048),
    "minilm": Transformer(6, 384, 12, 1536),
    # A narrower network needs larger weights, or its [CLS] starts out blind to the sentence.
    "bert-256": Transformer(4, 256, 8, 1024, initial_spread=0.028),
    "bert-128": Transformer(4, 128, 4, 512, initial_spread=0.04),
    "small-bert": Transformer(3, 64, 4, 128, initial_spread=0.1),
}
# The grammar has few words and short sentences. Unused rows would only slow the optimiser.
_SMALL_TABLES = {"vocab_size": 128, "max_position_embeddings": 16, "pad_token_id": None}

# After a model's name: pretrained by SimCLR, or built to be modular.
SIMCLR, MODULAR = "+simclr", "+modular"


def shape_of(model: str) -> str:
    return model.removesuffix(SIMCLR).removesuffix(MODULAR)


class Architecture(Value):
    """`side` is that of the images, and None for language."""

    name: str
    side: int | None

    @property
    def pretrained(self) -> bool:
        return self.side is None and self.name not in LANGUAGE_MODELS

    def build(self, seed: int, with_pretraining: bool = False) -> nn.Sequential:
        with seeded(seed):
            if self.side is not None:
                return VISION_MODELS[self.name](self.side)
            return bert_encoder(self._bert(with_pretraining))

    def inputs(self, stimuli: Tensor) -> Tensor:
        """Stored stimuli, as this network takes them."""
        if self.side is not None:
            return stimuli
        if not self.pretrained:
            # Each word is one WordPiece, so an untrained embedding can number them as it likes.
            words = torch.where(stimuli == PADDING, PADDING, stimuli + 1)
            return torch.cat([torch.zeros_like(words[:, :1]), words], dim=1)
        encoded = _tokenizer(self.name)(spelled(stimuli), padding=True, return_tensors="pt")
        return encoded["input_ids"].masked_fill(encoded["attention_mask"] == 0, PADDING)

    def _bert(self, with_pretraining: bool) -> Any:
        from transformers import BertConfig, BertModel

        if not self.pretrained:
            config = BertConfig(**LANGUAGE_MODELS[self.name].options(), **_SMALL_TABLES)
            return BertModel(config, add_pooling_layer=False)
        with loading(self.name):
            folder, adapter = find_files(self.name, None)
            if adapter:
                raise LesionError(f"{self.name} is an adapter; merge it into its BERT first")
            config = BertConfig.from_pretrained(folder, **NO_DROPOUT)
            if not with_pretraining:
                return BertModel(config, add_pooling_layer=False)
            _tokenizer(self.name)
            bert, loaded = BertModel.from_pretrained(
                folder,
                config=config,
                add_pooling_layer=False,
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
            )
        if loaded["missing_keys"]:
            raise LesionError(
                f"{self.name} is not a BERT: it lacks {min(loaded['missing_keys'])!r}"
            )
        return bert


def _tokenizer(name: str) -> Any:
    from transformers import BertTokenizer

    return BertTokenizer.from_pretrained(find_files(name, None).model)


@cache
def seconds_per_stimulus(architecture: Architecture, start: int, device: torch.device) -> float:
    """The measured time of a forward and a backward pass from the block `start` on."""
    front, back = split_at(architecture.build(0).to(device), start)
    count = 8 if device.type == "cpu" and sum(p.numel() for p in back.parameters()) > 4e6 else 64
    side = architecture.side
    stimuli = torch.ones((count, 3, side, side) if side else (count, 11), dtype=torch.long)
    with torch.no_grad():
        features = front(stimuli.to(device))
    for _ in range(2):  # The first pass warms up.
        started = time.monotonic()
        back(features).sum().backward()
        next(back.parameters()).grad.cpu()  # type: ignore[union-attr]
    return (time.monotonic() - started) / count
