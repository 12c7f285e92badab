import math
import random
from itertools import product

import pytest
import tiny
import torch
import transformers as hf
from tiny import build, from_hub

from lesion import LesionError, LesionWarning, Pairs, score


def margins(model, tokenizer, *items):
    rows = [dict(zip(["prompt", "good", "bad"], item, strict=True)) for item in items]
    return score(model, Pairs(rows, tokenizer))["margins"]


@torch.no_grad()
def plain_margin(model, tokenizer, prompt, good, bad):
    def log_probability(text):
        ids = tokenizer(f"{prompt} {text}".strip(), add_special_tokens=False).input_ids
        ids = torch.tensor([tokenizer.bos_token_id, *ids])
        return (
            model(ids[None]).logits[0, :-1].double().log_softmax(-1).gather(1, ids[1:, None]).sum()
        )

    return float(log_probability(good) - log_probability(bad))


@pytest.mark.parametrize(
    ("family", "attention"),
    [*product(["gpt2", "neox", "llama", "mixtral"], ["eager", "sdpa"]), ("gemma2", "eager")],
)
def test_batches_of_mixed_lengths_equal_the_plain_sum(family, attention):
    rng, tokenizer = random.Random(0), tiny.tokenizer()
    model = build(family, attn_implementation=attention)

    def text(least, most):
        return " ".join(rng.choices(["dog", "runs", "run", "walked"], k=rng.randint(least, most)))

    items = [(text(0, 8), text(1, 3), text(1, 3)) for _ in range(100)]
    items = [item for item in items if item[1] != item[2]]
    expected = [plain_margin(model, tokenizer, *item) for item in items]
    assert margins(model, tokenizer, *items) == pytest.approx(expected, abs=1e-4)


def test_there_is_exactly_one_start_token():
    model, item = build("gpt2"), ("The keys", "are", "is")
    expected = margins(model, tiny.tokenizer(), item)
    assert margins(model, tiny.tokenizer(adds_start=True), item) == expected
    assert margins(model, tiny.tokenizer(), ("[CLS] The keys", "are", "is")) == expected


def test_a_uniform_model_charges_each_piece_and_ties_earn_chance():
    model, tokenizer = build("neox"), tiny.tokenizer()
    torch.nn.init.zeros_(model.get_output_embeddings().weight)
    longer = margins(model, tokenizer, ("The", "runs", "is"), ("The", "dog runs", "dog"))
    assert longer == pytest.approx([-math.log(50), -2 * math.log(50)])
    tied = Pairs([{"prompt": "The", "good": "dog", "bad": "key"}], tokenizer)
    assert score(model, tied) == {"accuracy": 0.5, "margins": [0.0]}


@torch.no_grad()
def test_a_masked_model_hides_the_later_pieces_of_a_word():
    model, tokenizer = build("bert"), tiny.tokenizer(masked=True)

    def log_probability(shown, position, piece):
        ids = torch.tensor([tokenizer.convert_tokens_to_ids(f"[CLS] {shown} [SEP]".split())])
        return float(model(ids).logits[0, position].log_softmax(-1)[tokenizer.vocab[piece]])

    runs = log_probability("dog [MASK] [MASK]", 2, "run") + log_probability(
        "dog run [MASK]", 3, "##s"
    )
    walk = log_probability("dog [MASK]", 2, "walk")
    whole = log_probability("[MASK] walk", 1, "dog") + walk - log_probability("[MASK]", 1, "key")
    found = margins(model, tokenizer, ("dog", "runs", "walk"), ("", "dog walk", "key"))
    assert found == pytest.approx([runs - walk, whole], abs=1e-4)


def test_items_that_cannot_be_scored_are_named():
    model, tokenizer, fine = build("gpt2"), tiny.tokenizer(), ("The", "dog", "key")
    with pytest.raises(LesionError, match=r"item 2: .*42 tokens long.*holds 32"):
        margins(model, tokenizer, fine, ("dog " * 40, "is", "are"))
    with pytest.raises(LesionError, match="item 1: the column 'good' is empty"):
        margins(model, tokenizer, ("The", " ", "is"))
    with pytest.raises(LesionError, match="no tokens of the 'good' text"):
        margins(model, tokenizer, ("", "[CLS]", "is"))
    with pytest.warns(LesionWarning, match="item 2.*same tokens"):
        assert margins(model, tokenizer, fine, ("The", "xx", "yy"))[1] == 0
    tokenizer.add_tokens(["extra"])
    with pytest.raises(LesionError, match="tokenizer from another model"):
        margins(model, tokenizer, ("The", "extra", "is"))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: build("t5"), "encoder-decoder"),
        (lambda: build("gpt2").transformer, "no logits"),
        (lambda: hf.BertLMHeadModel(build("bert").config), "sees later tokens"),
    ],
)
def test_models_that_cannot_score_pairs_are_refused(model, cause):
    with pytest.raises(LesionError, match=cause):
        margins(model(), tiny.tokenizer(), ("The", "dog", "key"))


def test_a_real_model_scores_one_space_however_it_was_typed():
    model, tokenizer = from_hub("EleutherAI/pythia-70m")
    spaced = [("The keys", " are", " is"), ("The keys ", "are", "is"), ("The keys", "are", "is")]
    expected = plain_margin(model, tokenizer, *spaced[2])
    assert expected > 0
    assert margins(model, tokenizer, *spaced) == pytest.approx([expected] * 3, abs=5e-3)
    pieces = ("Zoë’s radii", "haven't shrunk", "hasn't shrunk")
    assert margins(model, tokenizer, pieces) == pytest.approx(
        [plain_margin(model, tokenizer, *pieces)], abs=5e-3
    )
