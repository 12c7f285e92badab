"""A wired matrix's product, at the cost of the weights that are present."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn


class Wires:
    """Where each seed's matrix has weights, as the blocks of one sparse matrix.

    Absent weights are never read, and their gradient is zero.
    """

    def __init__(self, present: Tensor) -> None:
        places = torch.arange(present.numel()).view_as(present)
        self._lists = (*_listed(present, places), *_listed(present.mT, places.mT))

    def product(self, weight: Tensor, inputs: Tensor) -> Tensor:
        """`weight @ inputs`, for each seed."""
        product = _Product.apply(weight, inputs.flatten(0, 1).float(), *self._lists)
        return product.unflatten(0, weight.shape[:2])


def _listed(present: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """Where each row's weights start in the list, and each weight's column and place.

    The list is padded, so that wirings with other numbers of weights share one compiled step.
    """
    seeds, _, columns = present.nonzero().T
    listed = torch.stack([seeds * present.shape[2] + columns, places[present]])
    starts = nn.functional.pad(present.sum(dim=2).flatten().cumsum(dim=0), (1, 0))
    return starts, nn.functional.pad(listed, (0, present.numel() - len(columns)))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, inputs: Tensor, *lists: Tensor) -> Tensor:
        context.save_for_backward(weight, inputs, *lists)
        return _times(weight, inputs, *lists[:2])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        weight, inputs, *lists = context.saved_tensors
        return (
            _weight_gradient(weight, inputs, gradients[0], *lists[:2]),
            _times(weight, gradients[0], *lists[2:]),
            *[None] * len(lists),
        )


# These two are operators, so that the compiler calls them as they are.
@torch.library.custom_op("lesion::times", mutates_args=())
def _times(weight: Tensor, inputs: Tensor, starts: Tensor, listed: Tensor) -> Tensor:
    columns, places = listed[:, : int(starts[-1])]
    return nn.functional.embedding_bag(
        columns,
        inputs.contiguous(),
        starts[:-1],
        mode="sum",
        per_sample_weights=weight.take(places),
    )


@torch.library.custom_op("lesion::weight_gradient", mutates_args=())
def _weight_gradient(
    weight: Tensor, inputs: Tensor, gradient: Tensor, starts: Tensor, listed: Tensor
) -> Tensor:
    columns, places = listed[:, : int(starts[-1])]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
        wires = torch.sparse_csr_tensor(
            starts, columns, weight.new_zeros(len(columns)), (len(gradient), len(inputs))
        )
    sums = torch.sparse.sampled_addmm(wires, gradient.contiguous(), inputs.T).values()
    return torch.zeros_like(weight).put_(places, sums)


_times.register_fake(
    lambda _, inputs, starts, __: inputs.new_empty(len(starts) - 1, inputs.shape[1])
)
_weight_gradient.register_fake(lambda weight, *_: torch.empty_like(weight))
