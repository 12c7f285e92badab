"""Greedy deletion of the reasoning tokens that matter least (Singh and Hakkani-Tur, 2026)."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.gauges.states import require_causal
from lesion.scoring.batching import Tokens
from lesion.scoring.language import Term, summed
from lesion.scoring.passes import cache_argument, traits_of
from lesion.scoring.rope import RopeSwitches
from lesion.scoring.vocabulary import after, start_tokens
from lesion.units.state import device_of, frozen

Objective = Literal["joint", "answer"]

# The work grows with the cube of a chain's length.
MAX_TOKENS = 1024

# Candidates that share a pass each repeat the tokens between them, which a CPU pays for in full.
_CANDIDATES_PER_PASS = {"cpu": 6, "cuda": 32}
_TOKENS_PER_PASS = 2048


@dataclass(frozen=True)
class Chain:
    """`question` begins with the start token."""

    question: Tokens
    reasoning: Tokens
    answer: Tokens

    @property
    def tokens(self) -> Tokens:
        return self.question + self.reasoning + self.answer

    def without(self, positions: Sequence[int]) -> "Chain":
        """The gap closes, and nothing is tokenised again."""
        gone = set(positions)
        return replace(
            self, reasoning=tuple(t for i, t in enumerate(self.reasoning) if i not in gone)
        )

    def terms(self, objective: Objective) -> list[Term]:
        first = len(self.question) + (len(self.reasoning) if objective == "answer" else 0)
        tokens, inputs = self.tokens, self.tokens[:-1]
        return [Term(inputs, at - 1, tokens[at], 1) for at in range(first, len(tokens))]


def tokenised(model: nn.Module, tokenizer: Any, parts: Sequence[str], where: str) -> Chain:
    """The question, the reasoning and the answer, joined by single spaces and tokenised as one."""
    require_causal(model)
    if not tokenizer.is_fast:
        raise LesionError("pruning needs a fast tokenizer, which says where each token stands")
    found = tokenizer(
        " ".join(parts), add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    ids, ends = tuple(found["input_ids"]), [end for _, end in found["offset_mapping"]]
    one, two = np.searchsorted(ends, [len(parts[0]), len(parts[0]) + 1 + len(parts[1])], "right")
    chain = Chain(after(start_tokens(tokenizer), ids[:one]), ids[one:two], ids[two:])
    if not 0 < len(chain.reasoning) <= MAX_TOKENS or not chain.answer:
        raise LesionError(
            f"{where}: the reasoning has {len(chain.reasoning)} tokens and the answer "
            f"{len(chain.answer)}; each needs one, and the reasoning may have {MAX_TOKENS}"
        )
    traits_of(model).require_fit(where, chain.tokens)
    return chain


def count_deleted(chain: Chain, keep: float) -> int:
    # Rounded first, since 0.07 * 100 is a little over 7.
    return len(chain.reasoning) - math.ceil(round(keep * len(chain.reasoning), 9))


Scorer = Callable[[nn.Module, Chain, Objective], Tensor]


def from_shared_prefix(model: Any, chain: Chain, objective: Objective) -> Tensor:
    """The objective after each single deletion. Neighbours share a batch and a cached prefix."""
    count, first, joint = len(chain.reasoning), len(chain.question), objective == "joint"
    candidates = [chain.without([at]) for at in range(count)]
    own, output = _scored(model, [chain.tokens], [count * joint + len(chain.answer)])
    name = cache_argument(model)
    cache: Any = getattr(output, name, None)
    # A sliding window or a recurrent state can't be wound back.
    kinds = {type(layer).__name__ for layer in getattr(cache, "layers", ())}
    read = len(chain.tokens) - 1
    if kinds != {"DynamicLayer"} or not RopeSwitches.of(model).alike(read, read - 1):
        return summed(model, [candidate.terms(objective) for candidate in candidates])

    scores: list[Tensor] = []
    while (start := len(scores)) < count:
        # The last shared token runs again, to predict the first that differs.
        shared = first + start - 1
        fit = -(-_TOKENS_PER_PASS // (len(chain.tokens) - shared))
        size = min(_CANDIDATES_PER_PASS.get(device_of(model).type, 6), fit)
        batch = range(count)[start : start + size]
        past = copy.deepcopy(cache)
        past.crop(shared + 1 - len(chain.tokens))
        past.batch_repeat_interleave(len(batch))
        rows = [candidates[at].tokens[shared:] for at in batch]
        changed = [(count - at - 1) * joint + len(chain.answer) for at in batch]
        later, _ = _scored(model, rows, changed, **{name: past})
        scores += [own[0][: at * joint].sum() + t.sum() for at, t in zip(batch, later, strict=True)]
    return torch.stack(scores)


def greedy(
    model: nn.Module,
    chain: Chain,
    objective: Objective,
    keep: float,
    scorer: Scorer = from_shared_prefix,
) -> list[int]:
    """Positions in the reasoning, in the order of their deletion. A tie goes to the leftmost."""
    left, deleted = list(range(len(chain.reasoning))), list[int]()
    with frozen(model), torch.no_grad():
        for _ in range(count_deleted(chain, keep)):
            current = chain.without(deleted)
            scores = scorer(model, current, objective).cpu()
            if not scores.isfinite().all():
                raise LesionError("the model gives a log probability that is not finite")
            # Deleting either of two equal neighbours is the same, but for rounding.
            scores[1:][torch.tensor(current.reasoning).diff() == 0] = -torch.inf
            deleted.append(left.pop(int(scores.argmax())))
    return deleted


def log_probabilities(model: nn.Module, chain: Chain) -> tuple[Tensor, float]:
    """Of each reasoning token, and of the whole answer."""
    with frozen(model), torch.no_grad():
        each = summed(model, [[term] for term in chain.terms("joint")]).cpu()
    return each[: len(chain.reasoning)], float(each[len(chain.reasoning) :].sum())


def _scored(
    model: Any, rows: list[Tokens], counts: list[int], **options: Any
) -> tuple[Sequence[Tensor], Any]:
    """The log probabilities of the last `counts` tokens of each row, and the model's output."""
    ids = torch.tensor(rows, device=device_of(model))
    read = torch.arange(ids.shape[1] - 1, 0, -1) <= torch.tensor(counts)[:, None]
    # The output layer can outweigh the rest of a small model, so it gets no other position.
    readout = model.get_output_embeddings()
    with readout.register_forward_pre_hook(lambda _, inputs: inputs[0][read][None]):
        output = model(ids[:, :-1], use_cache=True, return_dict=True, **options)
    logits = output.logits[0].float()
    logits -= logits.amax(dim=1, keepdim=True)
    chosen = logits.gather(1, ids[:, 1:][read][:, None])[:, 0]
    return (chosen - logits.exp_().sum(dim=1).log()).cpu().double().split(counts), output
