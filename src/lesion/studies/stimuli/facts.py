"""Facts to recall from a context, and facts to learn in training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Each question, and how many things of the list go by the noun that it asks about.
QUESTIONS = {"easy": 1, "easy again": 1, "shifted": 1, "medium": 2, "hard": 4}
# Entries of one topic share a noun. The examples come again at the end, to show what is wanted.
_TOPICS = [*(q for q, count in QUESTIONS.items() for _ in range(count)), "example", "example again"]
ENTRIES, OPTIONS = len(_TOPICS), sum(QUESTIONS.values())

NAMES = "Tom Ann Sam Kate John Mary Paul Jane Mark Lucy David Sarah Peter Emma Jack Alice".split()
THINGS = "key cup book ball hat map pen ring coat bag box lamp coin bell clock rope".split()

_KINDS = "red blue green black white brown pink gray old new big small".split()

Triple = tuple[int, int, int]


def recall(
    names: Sequence[str], things: Sequence[str], rare: Sequence[str], rng: np.random.Generator
) -> list[dict[str, Any]]:
    """The `QUESTIONS` about one list of who has what. The shifted one's noun is a `rare` word."""
    who, kinds = (rng.choice(words, ENTRIES, replace=False).tolist() for words in (names, _KINDS))
    nouns = dict(zip(dict.fromkeys(_TOPICS), rng.permutation(things), strict=False))
    nouns["shifted"] = rng.choice(rare)
    what = [f"{kind} {nouns[topic]} =" for kind, topic in zip(kinds, _TOPICS, strict=True)]
    order = [*rng.permutation(ENTRIES), *range(OPTIONS, ENTRIES)]
    listed = " ".join(f"{what[entry]} {who[entry]}," for entry in order)
    return [
        {"prompt": f"List: {listed} {what[entry]}", "options": who[:OPTIONS], "answer": entry}
        for entry in map(_TOPICS.index, QUESTIONS)
    ]


def knowledge_graph(
    entities: int, relations: int, rng: np.random.Generator
) -> tuple[list[Triple], list[Triple]]:
    """Triples for training, and unseen ones that follow from them by a two-step rule.

    Each base relation maps every entity to one other. Relation `relations + r` is r, then r + 1.
    """
    base = rng.integers(entities, size=(relations, entities))
    derived = np.take_along_axis(np.roll(base, -1, axis=0), base, axis=1)
    stated, implied = (
        [(head, first + r, int(tail)) for (r, head), tail in np.ndenumerate(table)]
        for first, table in ((0, base), (relations, derived))
    )
    implied = [implied[index] for index in rng.permutation(len(implied))]
    return stated + implied[len(implied) // 4 :], implied[: len(implied) // 4]
