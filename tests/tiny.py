"""Tiny models, tokenizers and tasks that the tests share."""

import functools
from pathlib import Path

import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn

from lesion import Classify

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs ../shared/data")

_SHAPE = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 24,
    "initializer_range": 0.3,
}
_TEXT = {**_SHAPE, "vocab_size": 50, "max_position_embeddings": 32}
_IDS = {"bos_token_id": 1, "eos_token_id": 1}

FAMILIES = {
    "gpt2": lambda **k: hf.GPT2LMHeadModel(hf.GPT2Config(**_TEXT, **_IDS, **k)),
    "neox": lambda **k: hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(**_TEXT, **k)),
    "llama": lambda **k: hf.LlamaForCausalLM(hf.LlamaConfig(**_TEXT, num_key_value_heads=2, **k)),
    "gemma2": lambda **k: hf.Gemma2ForCausalLM(
        hf.Gemma2Config(
            **_TEXT, num_key_value_heads=2, head_dim=8, final_logit_softcapping=2.0, **k
        )
    ),
    "mixtral": lambda **k: hf.MixtralForCausalLM(
        hf.MixtralConfig(**_TEXT, num_key_value_heads=2, num_local_experts=2, **k)
    ),
    "bert": lambda **k: hf.BertForMaskedLM(hf.BertConfig(**_TEXT, **k)),
    "t5": lambda **k: hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=50, d_model=16, d_kv=6, d_ff=24, num_layers=1, num_heads=4, **k)
    ),
    "vit": lambda **k: hf.ViTForImageClassification(
        hf.ViTConfig(**_SHAPE, image_size=16, patch_size=8, **k)
    ),
    "resnet": lambda **k: hf.ResNetForImageClassification(
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], **k)
    ),
}


def build(family, **options):
    torch.manual_seed(0)
    model = FAMILIES[family](**options).eval()
    with torch.no_grad():  # Biases start at zero, which would hide a bias that survives a mask.
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.2)
    return model


def logits(model):
    generator = torch.Generator().manual_seed(0)
    if model.main_input_name == "pixel_values":
        return model(torch.randn(3, 3, 16, 16, generator=generator)).logits
    ids = torch.randint(4, 50, (3, 6), generator=generator)
    extra = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    return model(ids, **extra).logits


WORDS = "The the keys key are is to cabinet old dog dogs run walk ##s ##ed near".split()


def tokenizer(masked=False, adds_start=False):
    """Fifty word pieces: "runs" and "walked" are two each, and w0, w1, ... are fillers."""
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary += [f"w{index}" for index in range(50 - len(vocabulary))]
    pieces = Tokenizer(
        models.WordPiece({w: i for i, w in enumerate(vocabulary)}, unk_token="[UNK]")
    )
    pieces.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if masked or adds_start:
        pieces.post_processor = processors.TemplateProcessing(
            single="[CLS] $A [SEP]" if masked else "[CLS] $A",
            special_tokens=[("[CLS]", 1), ("[SEP]", 2)],
        )
    special = {"mask_token": "[MASK]"} if masked else {"bos_token": "[CLS]"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=pieces, unk_token="[UNK]", **special)


@functools.cache
def from_hub(name):
    from lesion import LesionError
    from lesion.models.hub import load_language_model

    try:
        return load_language_model(name, "cpu")
    except LesionError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"the hub is out of reach: {error}")


def planted(factors=2, entangled=False, copies=4):
    """A network that reads the sign of each input, and whose neurons are known.

    Neuron i serves factor `i % factors` alone. If `entangled`, every neuron carries every factor.
    """
    units = 2 * copies * factors
    model = nn.Sequential(nn.Linear(factors, units), nn.ReLU(), nn.Linear(units, 2 * factors))
    index = torch.arange(units)
    if entangled:
        reads = torch.stack([(index >> bit) % 2 * 2.0 - 1 for bit in range(factors)], dim=1)
    else:
        reads = torch.eye(factors)[index % factors] * (index // factors % 2 * 2.0 - 1)[:, None]
    with torch.no_grad():
        model[0].weight.copy_(reads)
        model[0].bias.zero_()
        model[2].weight.copy_(torch.stack([-reads.T, reads.T], dim=1).flatten(0, 1))
        model[2].bias.normal_(0, 0.01, generator=torch.Generator().manual_seed(0))
    return model


def sign_task(inputs, factor):
    labels = inputs[:, factor] > 0
    return Classify(inputs, labels, logits=lambda out: out[:, 2 * factor : 2 * factor + 2])


def sign_tasks(factors=2, items=400):
    inputs = torch.randn(items, factors, generator=torch.Generator().manual_seed(1))
    return {"abc"[factor]: sign_task(inputs, factor) for factor in range(factors)}


def snapshot(model):
    """Everything about a model that the library promises to leave alone."""
    return {
        "tensors": {k: (v.dtype, v.float().tolist()) for k, v in model.state_dict().items()},
        "parameters": [(id(p), p.requires_grad, p.grad is None) for p in model.parameters()],
        "modules": [
            (type(m), m.training, len(m._forward_hooks), len(m._forward_pre_hooks), set(vars(m)))
            for m in model.modules()
        ],
    }
