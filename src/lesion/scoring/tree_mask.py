"""The attention mask of a tree of texts, which spares a CPU most of the attention's work."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_QUERIES_PER_BLOCK = 64


def tree_mask(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """What a model adds to its attention scores, from the keys that are `visible` to each query."""
    mask = (~visible).to(dtype)[None, None] * torch.finfo(dtype).min
    return mask.as_subclass(_InBlocks) if len(visible) > 2 * _QUERIES_PER_BLOCK else mask


class _InBlocks(Tensor):
    """Neighbours in a tree see few keys between them, so attention goes block by block.

    Whatever else is done with it, such as a copy to a GPU, gives a plain mask.
    """

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            is_attention = func is scaled_dot_product_attention and len(args) == 3
            if not is_attention or options.get("is_causal"):
                return func(*args, **options)
            (queries, keys, values), blocks = args, options.pop("attn_mask").blocks
            pieces = [
                func(own, keys.index_select(2, seen), values.index_select(2, seen), mask, **options)
                for own, (seen, mask) in zip(
                    queries.split(_QUERIES_PER_BLOCK, 2), blocks, strict=True
                )
            ]
            return torch.cat(pieces, dim=2)

    @cached_property
    def blocks(self) -> list[tuple[Tensor, Tensor]]:
        """For each block of queries: the keys that any of them sees, and the mask over those."""
        masks = self.split(_QUERIES_PER_BLOCK, 2)
        keys = [(mask[0, 0] == 0).any(dim=0).nonzero()[:, 0] for mask in masks]
        return [(seen, mask.index_select(3, seen)) for seen, mask in zip(keys, masks, strict=True)]
