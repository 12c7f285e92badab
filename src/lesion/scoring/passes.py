"""Run a language model on batches of tokens, after finding out once what it does with them."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lesion.devices import is_out_of_memory
from lesion.errors import LesionError
from lesion.scoring.batching import (
    Batch,
    Exchange,
    Tokens,
    as_trees,
    padded,
    padded_exchanges,
    tokens_of,
)
from lesion.scoring.budget import budget_of
from lesion.scoring.layers import fast_layers
from lesion.scoring.rope import RopeSwitches
from lesion.scoring.watch import Watcher, unwatched
from lesion.units.learned import learned
from lesion.units.precision import is_empty_weight
from lesion.units.state import device_of, frozen, sent

Kind = Literal["causal", "masked", "encoder-decoder"]

# Their attention obeys any mask and position at any length, so a short trial is enough.
_NO_WINDOW = ("GPT2LMHeadModel", "GPTNeoXForCausalLM", "LlamaForCausalLM")
# A smaller tree would hold too few items to be worth a pass.
_SMALLEST_TREE = 32
# As a share of the largest logit. Rounding in float32 stays well below it.
_ROUNDING = 2e-5


@dataclass(frozen=True)
class Traits:
    kind: Kind
    vocabulary: int
    context: int | None
    # The logits are a plain linear layer's output, so single ones can be computed on their own.
    linear_readout: bool
    # Padding left the logits as they were.
    pads: bool = True
    # So did packing shared prefixes into a tree of up to so many tokens.
    packs: int = 0

    def require_fit(self, where: str, tokens: Tokens) -> None:
        require_fits(where, tokens, self.context, self.vocabulary)


def traits_of(model: nn.Module) -> Traits:
    def trial() -> Traits:
        with frozen(model), torch.no_grad():
            return _with_safe_batching(model, _probe(model))

    return learned(model, Traits, trial)


def batches(model: nn.Module, inputs: Iterable[Any]) -> Iterator[Batch]:
    """`inputs` are distinct, and all of one kind: tokens, `Routed` texts or `Exchange`s."""
    sides = RopeSwitches.of(model).sides(inputs, lambda text: len(tokens_of(text)))
    return chain.from_iterable(_batches(model, traits_of(model), side) for side in sides)


def _batches(model: Any, traits: Traits, inputs: Iterable[Any]) -> Iterator[Batch]:
    budget = budget_of(model)
    if traits.packs and model.config._attn_implementation in ("eager", "sdpa"):
        dtype, inputs = next(model.parameters()).dtype, list(inputs)
        short = [text for text in inputs if len(tokens_of(text)) < traits.packs]
        long = [text for text in inputs if len(tokens_of(text)) >= traits.packs]
        trees = as_trees(short, dtype, budget, traits.packs)
        return chain(trees, _batches(model, replace(traits, packs=0), long))
    arrange = padded_exchanges if traits.kind == "encoder-decoder" else padded
    return arrange(inputs, budget if traits.pads else budget._replace(padding=0))


def logits_of(model: Any, batch: Batch, watcher: Watcher = unwatched) -> Any:
    device = device_of(model)
    options: dict[str, Any] = {}
    if hasattr(model, "get_output_embeddings"):
        options = {name: sent(value, device) for name, value in batch.options.items()}
        options["return_dict"] = True
        # Even where the config has it off, since T5's decoder goes by a copy of its own.
        if hasattr(_text_config(model), "use_cache") and not _is_masked_model(model):
            options["use_cache"] = False
    with watcher(batch.described) as further, fast_layers(model):
        output = model(sent(batch.ids, device), **options | (further or {}))
    return getattr(output, "logits", output)


def final_states(model: nn.Module, batch: Batch, watcher: Watcher = unwatched) -> Tensor:
    """What the output layer reads."""
    seen = []

    def take(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
        seen.append(arguments[0])
        return arguments[0][:, :0]  # Leaves the readout nothing to compute.

    with readout_of(model).register_forward_pre_hook(take):
        logits_of(model, batch, watcher)
    return seen[0]


def readout_of(model: nn.Module) -> Any:
    return getattr(model, "get_output_embeddings", lambda: None)()


def cache_argument(model: nn.Module) -> str:
    """Its name changed within transformers 5."""
    arguments = inspect.signature(_without_adapter(model).forward).parameters
    return "cache" if "cache" in arguments else "past_key_values"


def context_of(model: nn.Module) -> int | None:
    """The most tokens that the model can read at once, if it has a limit."""
    config = _text_config(model)
    if config is getattr(model, "config", None):  # Else such a table may be the image encoder's.
        for name, module in model.named_modules():
            # RoBERTa and its kin count positions from past the padding index.
            if name.endswith("position_embeddings") and isinstance(module, nn.Embedding):
                reserved = 0 if module.padding_idx is None else module.padding_idx + 1
                return module.num_embeddings - reserved
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next((limit for limit in limits if limit and limit > 0), None)


def require_fits(where: str, tokens: Tokens, context: int | None, vocabulary: int) -> None:
    if context is not None and len(tokens) > context:
        raise LesionError(
            f"{where}: the item is {len(tokens)} tokens long, "
            f"and the model's context holds {context}"
        )
    if max(tokens) >= vocabulary:
        raise LesionError(
            f"{where}: token {max(tokens)} lies outside the model's vocabulary of "
            f"{vocabulary}; is the tokenizer from another model?"
        )


def only_rounding(plain: Tensor, fast: Tensor) -> bool:
    """Whether two ways to get the same logits agree."""
    return bool((plain - fast).abs().max() <= _ROUNDING * plain.abs().max())


def _text_config(model: nn.Module) -> Any:
    """A model that also reads images keeps its settings for text one level down."""
    config = getattr(model, "config", None)
    return getattr(config, "text_config", None) or config


def _without_adapter(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _is_masked_model(model: nn.Module) -> bool:
    kinds = type(_without_adapter(model)).__mro__
    return any(kind.__name__.endswith("ForMaskedLM") for kind in kinds)


def _probe(model: nn.Module) -> Traits:
    name, config = type(model).__name__, getattr(model, "config", None)
    needed = "pairs and choices need a language model with its output layer"
    if (reads := getattr(model, "main_input_name", "input_ids")) != "input_ids":
        raise LesionError(f"{needed}, and {name} reads {reads}")
    kind: Kind = "masked" if _is_masked_model(model) else "causal"
    # A masked model may pool its tokens, and then fails on very few.
    two: list[Any] = [(2, *[3] * (6 if kind == "masked" else 0), last) for last in (3, 4)]
    if getattr(config, "is_encoder_decoder", False):
        kind, two = "encoder-decoder", [Exchange((2, 3), tokens) for tokens in two]
    (batch,) = _batches(model, Traits(kind, 0, None, False), two)

    readout, from_readout = readout_of(model), []
    if type(readout) is nn.Linear:
        with readout.register_forward_hook(lambda _, __, out: from_readout.append(out.clone())):
            logits = _first_logits(model, batch)
    else:
        logits = _first_logits(model, batch)
    if not isinstance(logits, Tensor) or logits.ndim != 3:
        raise LesionError(
            f"{needed}, and {name} gives no logits for each token. "
            "A classifier takes the columns 'text' and 'label'"
        )
    if kind != "masked" and (logits[0, 0] - logits[1, 0]).abs().max() > 1e-3 * logits.abs().max():
        raise LesionError(f"{needed}; {name} sees later tokens, yet is not a ...ForMaskedLM")
    linear = len(from_readout) == 1 and torch.equal(from_readout[0].float(), logits.float())
    return Traits(kind, logits.shape[-1], context_of(model), linear)


def _first_logits(model: nn.Module, batch: Batch) -> Any:
    try:
        return logits_of(model, batch)
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, LesionError) or is_out_of_memory(error) or is_empty_weight(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise LesionError(
            f"{type(model).__name__} fails when it is given only a few tokens: {cause}"
        ) from error


def _with_safe_batching(model: nn.Module, traits: Traits) -> Traits:
    """Try padding and packing against passes over one sequence each."""
    longest = min(traits.context or 8, 8) if hasattr(model, "config") else 3
    short: Tokens = (2, 4, 3)[: longest - 1]
    long: Tokens = (2, 3, 4, 4, 2, 3, 2, 4)[:longest]
    inputs: list[Any] = [short, long]
    if traits.kind == "encoder-decoder":
        inputs = [Exchange(short, long), Exchange(long, short)]

    try:
        pads = _agrees(model, traits, inputs)
    except (IndexError, RuntimeError):  # It can't read so few tokens. Unpadded is always right.
        pads = False
    traits = replace(traits, pads=pads)
    return replace(traits, packs=_largest_tree(model, traits, inputs))


def _largest_tree(model: Any, traits: Traits, short: list[Tokens]) -> int:
    """A window or a change of scale may set in at any length, so the whole length is tried."""

    def obeys(size: int, inputs: list[Tokens]) -> bool:
        try:
            return _agrees(model, replace(traits, packs=size), inputs, in_one_tree=True)
        except Exception:  # Models refuse a mask of this shape in many ways.
            return False

    config = getattr(model, "config", None)
    if traits.kind != "causal" or getattr(config, "_attn_implementation", "") not in (
        "eager",
        "sdpa",
    ):
        return 0
    if not obeys(_SMALLEST_TREE, short):
        return 0
    if type(model).__module__.startswith("transformers.") and type(model).__name__ in _NO_WINDOW:
        return traits.context or 0
    limits = (traits.context, getattr(_text_config(model), "sliding_window", None))
    size = min(filter(None, (budget_of(model).tree, *limits)))
    while size >= _SMALLEST_TREE:
        # The deepest sequence that fits, and one whose last token is a whole tree from its first.
        varied = (2 + 7 * at % (min(traits.vocabulary, 1000) - 2) for at in range(size - 3))
        if obeys(size, [(2, 3, *varied), (2, 4)]):
            return size
        size //= 2
    return 0


def _agrees(model: nn.Module, way: Traits, inputs: list[Any], in_one_tree: bool = False) -> bool:
    """Whether batches made in this `way` give what a pass for each input gives."""
    # A large vocabulary would be most of the work, and adds nothing to the comparison.
    run = final_states if type(readout_of(model)) is nn.Linear and in_one_tree else logits_of

    def outputs(arranged: Iterable[Batch]) -> Tensor:
        found = {}
        for batch in arranged:
            flat = run(model, batch).flatten(0, 1)
            found.update({key: flat[list(places)] for key, places in batch.places.items()})
        return torch.cat([found[key] for key in inputs]).float()

    together = _batches(model, way, inputs)
    if in_one_tree:
        whole = budget_of(model)._replace(tree=way.packs)
        together = as_trees(inputs, next(model.parameters()).dtype, whole, way.packs)
    alone = (batch for one in inputs for batch in _batches(model, replace(way, packs=0), [one]))
    fast = outputs(together)
    return only_rounding(outputs(alone), fast)
