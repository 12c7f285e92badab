"""List the weights, neurons or heads of a model."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import get_args

from torch import nn

from lesion.errors import LesionError, nearest
from lesion.masks.dataflow import from_transformers, traced_sites
from lesion.masks.sites import (
    CONVOLUTIONS,
    Layout,
    Site,
    Unit,
    channel_site,
    count_parameters,
    input_site,
    is_projection,
    join,
    named_tensors,
    unwrap,
    weight_site,
    widths,
)

Patterns = str | Sequence[str]
NamedSites = Patterns | Mapping[str, int]

_MLP_OUTPUT = re.compile(
    r"(^|\.)(mlp\.c_proj|dense_4h_to_h|down_proj|DenseReluDense\.wo|fc2|fc_out|lin2|linear2"
    r"|(?<!attention\.)output\.dense)$"
)
_ATTENTION_OUTPUTS = ("c_proj", "dense", "o", "o_proj", "out_lin", "out_proj", "output.dense")
_HEAD_COUNTS = ("num_heads", "num_attention_heads", "n_heads", "n_head")
_HEAD_WIDTHS = ("v_head_dim", "head_dim", "head_size")


def locate(
    model: nn.Module, unit: Unit, include: Patterns | None = None, sites: NamedSites | None = None
) -> Layout:
    """The model's sites for `unit`, in the model's order. `Mask.full` explains the arguments."""
    model = unwrap(model)
    if unit not in get_args(Unit):
        raise LesionError(f"unit must be 'weight', 'neuron' or 'head', not {unit!r}")
    if unit == "weight":
        if sites is not None:
            raise LesionError("every parameter is a weight site: choose among them with `include`")
        found = _weight_sites(model, include)
    else:
        found = _unit_sites(model, unit, include, sites)
    if not found:
        raise LesionError(
            f"found no {unit}s in this {type(model).__name__}. Name the layers that read them with "
            "`sites` (see Mask.full), or choose another unit"
        )
    return Layout(unit, tuple(found), count_parameters(model))


def _matching(patterns: Patterns | None, names: Iterable[str]) -> list[str]:
    names = list(names)
    if patterns is None:
        return names
    chosen = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        matches = {name for name in names if fnmatchcase(name, pattern)}
        if not matches:
            raise LesionError(
                f"{pattern!r} matches no site; the nearest are {nearest(pattern, names)}"
            )
        chosen |= matches
    return [name for name in names if name in chosen]


def _weight_sites(model: nn.Module, include: Patterns | None) -> list[Site]:
    # A tied parameter is one site, under its first name, and a pattern may use any of its names.
    aliases = dict(model.named_parameters(remove_duplicate=False))
    chosen = {id(aliases[name]) for name in _matching(include, aliases)}
    return [weight_site(name, p) for name, p in model.named_parameters() if id(p) in chosen]


def _unit_sites(
    model: nn.Module, unit: Unit, include: Patterns | None, named: NamedSites | None
) -> list[Site]:
    if named is not None:
        found = _named_sites(model, unit, named)
    else:
        found = _head_sites(model) if unit == "head" else _neuron_sites(model)
    by_name = {site.name: site for site in found}
    if not by_name:
        return []
    in_order = [name for name, _ in model.named_modules() if name in by_name]
    sites = [by_name[name] for name in _matching(include, in_order)]
    _require_own_weights(model, sites)
    return sites


def _neuron_sites(model: nn.Module) -> Iterator[Site]:
    transformers = set()
    for scope, library_model in _library_models(model):
        for name, module in library_model.named_modules(prefix=scope):
            if is_projection(module) and _MLP_OUTPUT.search(name):
                transformers.add(scope)
                yield input_site(model, (name,))
    yield from traced_sites(model, skip=transformers)


def _library_models(module: nn.Module, scope: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The outermost parts that come from a library whose layer names we know."""
    torch_layers = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
    if from_transformers(module) or isinstance(module, torch_layers):
        yield scope, module
        return
    for name, child in module.named_children():
        yield from _library_models(child, join(scope, name))


def _head_sites(model: nn.Module) -> Iterator[Site]:
    for scope, attention in model.named_modules():
        if not type(attention).__name__.endswith("Attention"):
            continue
        for name, layer in attention.named_modules():
            if name in _ATTENTION_OUTPUTS and is_projection(layer):
                heads = _count_heads(attention, widths(layer)[0])
                if heads:
                    yield input_site(model, (join(scope, name),), heads)


def _count_heads(attention: nn.Module, width: int) -> int | None:
    for module in attention.modules():
        for attribute in (*_HEAD_COUNTS, *_HEAD_WIDTHS):
            if isinstance(value := getattr(module, attribute, None), int):
                return value if attribute in _HEAD_COUNTS else width // value
    return None


def _named_sites(model: nn.Module, unit: Unit, named: NamedSites) -> Iterator[Site]:
    modules = dict(model.named_modules())
    projections = [name for name, module in modules.items() if is_projection(module)]
    if unit == "head":
        if not isinstance(named, Mapping):
            raise LesionError(
                "head sites map each attention's output projection to its number of heads, "
                "as in {'blocks.*.attention.out': 8}"
            )
        for pattern, heads in named.items():
            yield from (input_site(model, (n,), heads) for n in _matching(pattern, projections))
        return
    convolutions = [name for name, module in modules.items() if isinstance(module, CONVOLUTIONS)]
    patterns = list(named) if isinstance(named, Mapping) else named
    channels = {site.name: site for site in traced_sites(model)} if convolutions else {}
    for name in _matching(patterns, projections + convolutions):
        if name in projections:
            yield input_site(model, (name,))
        else:
            yield channels.get(name) or channel_site(model, name, None)


def _require_own_weights(model: nn.Module, sites: list[Site]) -> None:
    tensors = named_tensors(model)
    owners = Counter(id(p) for module in model.modules() for p in module.parameters(recurse=False))
    for site in sites:
        for cut in site.cuts:
            if cut.tensor not in tensors:
                raise LesionError(
                    f"{cut.tensor!r} is computed, not stored (weight norm or pruning?), so its "
                    "units can't be removed. Store it, or leave it out with `include`"
                )
            if owners[id(tensors[cut.tensor])] > 1:
                raise LesionError(
                    f"{cut.tensor!r} is tied to another layer, which would lose the same entries. "
                    f"Leave {site.name!r} out with `include`, or use unit='weight'"
                )
