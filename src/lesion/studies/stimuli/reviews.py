"""Short generated reviews, with labels that mean nothing, so that only examples can teach them."""

from itertools import product

import numpy as np

_THINGS = (
    "film meal hotel book concert phone service album game show play song trip room lesson "
    "party camera novel tour dinner speech course match story garden"
).split()
_WORDS = {
    "foo": "great wonderful enjoyable excellent lovely impressive pleasant superb good fine",
    "bar": "awful boring dreadful poor terrible disappointing unpleasant weak bad dull",
}
# `same` is a word of the review's own sentiment, and `other` one of the opposite.
_FRAMES = (
    "{same} {thing}",
    "truly {same} {thing}",
    "{thing} was {same}",
    "{thing} seemed {same}",
    "{thing} not {other}",
    "{thing} far from {other}",
    "{thing} never {other}",
    "{same} {thing} overall",
)


def reviews(count: int, rng: np.random.Generator) -> list[dict[str, str]]:
    """Up to `count` distinct pair items, of each label in turn. There are 4,000."""
    by_label = []
    for good, bad in (("foo", "bar"), ("bar", "foo")):
        words = zip(_WORDS[good].split(), _WORDS[bad].split(), strict=True)
        texts = [
            frame.format(thing=thing, same=same, other=other)
            for frame, thing, (same, other) in product(_FRAMES, _THINGS, words)
        ]
        by_label.append(
            [{"prompt": f"{text}:", "good": good, "bad": bad} for text in rng.permutation(texts)]
        )
    return [item for both in zip(*by_label, strict=True) for item in both][:count]
