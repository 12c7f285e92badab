"""Skills that could be built from two simpler ones, with those parts' items and a decoy's.

A composite's `twin` differs from it in every part. Its words are not its parts' words, except
for the countries that link two facts.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lesion.studies.stimuli import lexicon
from lesion.studies.stimuli.demo import NOUNS
from lesion.studies.stimuli.skills import Case, Item, both_ways, drawn, looked_up, skill_items

_DETERMINERS = (("one", "two"), ("this", "these"), ("another", "several"))


@dataclass(frozen=True)
class Composite:
    """`parts` includes the `decoy`: a skill that the composite has no need of."""

    items: list[Item]
    parts: dict[str, list[Item]]
    decoy: str


def _worded(cases: Sequence[Case], frame: str, count: int, rng: random.Random) -> list[Item]:
    return [case.worded(frame) for case in drawn(cases, count, rng)]


def _both_directions(table: Mapping[str, str]) -> dict[str, str]:
    return {**table, **{entry: word for word, entry in table.items()}}


def _copy_and_inflect(count: int, seed: int) -> Composite:
    rng, frame = random.Random(f"copy and inflect {seed}"), "I saw the {0}. He saw {1}"
    nouns = rng.sample(NOUNS, len(NOUNS))
    own, others, items = nouns[::2], nouns[1::2], []
    for at, noun in enumerate(own[:count]):
        other, cues, number = rng.choice(own[:at] + own[at + 1 :]), rng.choice(_DETERMINERS), at % 2
        ending, wrong_ending = ("", "s")[number], ("s", "")[number]
        case = Case((noun, cues[number]), noun + ending, other + wrong_ending, noun)
        errors = {"bad_copy": other + ending, "bad_number": noun + wrong_ending}
        items.append(case.worded(frame) | errors | {"twin": frame.format(other, cues[1 - number])})
    copies = looked_up({noun: noun for noun in others}, rng)
    numbers = [c for n in others for c in both_ways(rng.choice(_DETERMINERS), (n, f"{n}s"), n)]
    parts = {
        "copy": _worded(copies, "We like the {0}. They like the", count, rng),
        "number": _worded(numbers, "Look at {0}", count, rng),
        "gender": skill_items("pronoun gender", 0, count, seed),
    }
    return Composite(items, parts, "gender")


def _two_facts(count: int, seed: int) -> Composite:
    """Either fact gone wrong gives another language, so no error belongs to one part."""
    rng, frame = random.Random(f"two facts {seed}"), "People in {0} speak"
    languages = lexicon.LANGUAGES
    # English would be the model's guess for any city.
    cities = [c for c, at in lexicon.COUNTRIES.items() if languages.get(at, "English") != "English"]
    own = rng.sample(cities, len(cities))[:36]
    spoken = {city: languages[lexicon.COUNTRIES[city]] for city in own}
    others = {city: at for city, at in lexicon.COUNTRIES.items() if city not in own}
    parts = {
        "country": _worded(looked_up(others, rng), "She was born in {0},", count, rng),
        "language": skill_items("language", 1, count, seed),
        "number": skill_items("verb number", 0, count, seed),
    }
    return Composite(_worded(looked_up(spoken, rng), frame, count, rng), parts, "number")


def _opposite_in_degree(count: int, seed: int) -> Composite:
    rng, frame = random.Random(f"opposite in degree {seed}"), "Is it {0} or"
    opposites = _both_directions(lexicon.GRADED_OPPOSITES)
    forms = {word: (word, comparative) for word, comparative in lexicon.COMPARATIVES.items()}
    items = []
    for word in rng.sample(list(opposites), len(opposites)):
        other = rng.choice([w for w in opposites if w not in (word, opposites[word])])
        right, wrong = forms[opposites[word]], forms[opposites[other]]
        for degree in (0, 1):
            case = Case((forms[word][degree],), right[degree], wrong[1 - degree], word)
            errors = {"bad_opposite": wrong[degree], "bad_degree": right[1 - degree]}
            twin = frame.format(forms[other][1 - degree])
            items.append(case.worded(frame) | errors | {"twin": twin})
    rest = [word for word in forms if word not in opposites]
    degrees = [
        case
        for word in rest
        for case in both_ways(forms[rng.choice([w for w in rest if w != word])], forms[word], word)
    ]
    reversals = [
        case
        for case in looked_up(_both_directions(lexicon.OTHER_OPPOSITES), rng)
        if case.bad != case.group
    ]
    parts = {
        "opposite": _worded(reversals, "Whether {0} or", count, rng),
        "degree": _worded(degrees, "They seem {0} and", count, rng),
        "gender": skill_items("pronoun gender", 0, count, seed),
    }
    return Composite(items[:count], parts, "gender")


def _pronoun(count: int, seed: int) -> Composite:
    """No pronoun is wrong in both ways, so each noun meets each wrong one in turn."""
    rng = random.Random(f"pronoun {seed}")
    frames, pronouns, items = ("The {0} said that", "The {0} left because"), ("he", "she"), []
    for couple in rng.sample(lexicon.COUPLES, len(lexicon.COUPLES)):
        for side in (0, 1):
            noun, errors = couple[side][0], {"bad_gender": pronouns[1 - side], "bad_number": "they"}
            for frame, bad in zip(rng.sample(frames, 2), errors.values(), strict=True):
                item = Case((noun,), pronouns[side], bad, noun).worded(frame)
                items.append(item | errors | {"twin": frame.format(couple[1 - side][1])})
    taken = {forms[0] for couple in lexicon.COUPLES for forms in couple}
    numbers = [
        c for n in NOUNS if n not in taken for c in both_ways((n, f"{n}s"), ("was", "were"), n)
    ]
    parts = {
        "gender": skill_items("pronoun gender", 1, count, seed),
        "number": _worded(numbers, "I think our {0} here", count, rng),
        "counting": skill_items("counting", 0, count, seed),
    }
    return Composite(items[:count], parts, "counting")


# From the most items that a task may have, and a seed.
COMPOSITES: dict[str, Callable[[int, int], Composite]] = {
    "copy and inflect": _copy_and_inflect,
    "two facts": _two_facts,
    "opposite in degree": _opposite_in_degree,
    "pronoun": _pronoun,
}


def demo_composition() -> tuple[list[Item], dict[str, list[Item]]]:
    """A noun to copy and inflect; and the parts "copy" and "number", with the decoy "gender"."""
    composite = _copy_and_inflect(count=76, seed=0)
    return composite.items, composite.parts
