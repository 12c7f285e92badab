"""One training step of the curriculum's network at batch 512, against plain eager float32."""

from collections.abc import Callable

import torch
from torch import nn

from benchmarks.measure import Measured, in_turn
from lesion.studies.curriculum.arithmetic import MULTIPLY, Network, split
from lesion.studies.curriculum.stack import Stack
from lesion.studies.curriculum.trials import summed_loss


def run() -> Measured:
    network = Network(modulus=97, width=128, wiring="dense", sparsity=0)
    problems = split(97, MULTIPLY, (0,), torch.device("cpu"))[0][:512]
    model, stack = network.build(0), Stack([network.build(0)])
    tokens, answers = problems.tokens[0], problems.answers[0]

    def stepping(optimiser: torch.optim.Optimizer, loss: Callable[[], torch.Tensor]) -> Callable:
        return lambda: (optimiser.zero_grad(), loss().backward(), optimiser.step())

    fused = torch.optim.AdamW(stack.parameters(), fused=True)
    contenders = {
        "plain": stepping(
            torch.optim.AdamW(model.parameters()),
            lambda: nn.functional.cross_entropy(model(tokens)[:, -1], answers),
        ),
        "float32": stepping(fused, lambda: summed_loss(stack, problems)),
    }
    if torch.cpu._is_avx512_bf16_supported():
        in_bfloat16 = torch.autocast("cpu", torch.bfloat16)(summed_loss)
        contenders["bfloat16"] = stepping(fused, lambda: in_bfloat16(stack, problems))
    seconds = in_turn(contenders, 40)
    ratios = {
        "curriculum_step": seconds["plain"] / seconds.get("bfloat16", seconds["float32"]),
        "curriculum_step_float32": seconds["plain"] / seconds["float32"],
    }
    return ratios, {"seconds": seconds}
