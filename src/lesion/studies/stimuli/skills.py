"""Skills that small language models have, each in three wordings with different sentence frames.

The rules of a verdict are set on `TUNING` and their error rates are measured on `REPORTED`.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from lesion.studies.stimuli import lexicon
from lesion.studies.stimuli.demo import NOUNS

Kind = Literal["facts", "word forms", "copying", "comparison", "agreement", "sequence"]
Item = dict[str, str]


@dataclass(frozen=True)
class Case:
    """An item in no wording yet. Its `words` fill a frame's numbered places."""

    words: tuple[str, ...]
    good: str
    bad: str
    group: str

    def worded(self, frame: str) -> Item:
        prompt = frame.format(*self.words)
        return {"prompt": prompt, "good": self.good, "bad": self.bad, "group": self.group}


@dataclass(frozen=True)
class Skill:
    kind: Kind
    cases: Callable[[random.Random], list[Case]]
    frames: tuple[str, ...]


def looked_up(table: Mapping[str, str], rng: random.Random) -> list[Case]:
    """A word and its entry. The wrong answer is another word's."""
    entries = list(table.values())
    return [
        Case((word,), entry, rng.choice([other for other in entries if other != entry]), word)
        for word, entry in table.items()
    ]


def both_ways(cues: Sequence[str], answers: Sequence[str], group: str, *more: str) -> list[Case]:
    """Two cases that differ only in the cue, so that each one's wrong answer is the other's."""
    return [Case((cues[side], *more), answers[side], answers[1 - side], group) for side in (0, 1)]


def _full_names(rng: random.Random) -> list[Case]:
    firsts = rng.sample([*lexicon.MEN, *lexicon.WOMEN], len(lexicon.SURNAMES))
    cases = looked_up(dict(zip(firsts, lexicon.SURNAMES, strict=True)), rng)
    return [Case((*case.words, case.good), case.good, case.bad, case.good) for case in cases]


def _word_pairs(rng: random.Random) -> list[Case]:
    """The wrong answer isn't in the prompt, as in the other skills."""
    nouns = rng.sample(NOUNS, len(NOUNS))
    cases = looked_up(dict(zip(nouns[::2], nouns[1::2], strict=False)), rng)
    return [Case((*case.words, case.good), case.good, case.bad, case.good) for case in cases]


def _ranges(starts: range, rng: random.Random) -> list[Case]:
    """A range ends above its start. The wrong end lies as far below."""
    steps = [(start, rng.randint(2, 8)) for start in starts]
    return [Case((str(at),), str(at + step), str(at - step), str(at)) for at, step in steps]


def _successors(series: Sequence[Sequence[str]], rng: random.Random) -> list[Case]:
    """Two neighbours and the next. The wrong answer is from elsewhere in their series."""
    cases = []
    for words in series:
        for at in range(len(words) - 2):
            before, last, good = shown = words[at : at + 3]
            bad = rng.choice([word for word in words if word not in shown])
            cases.append(Case((before, last), good, bad, good))
    return cases


def _nouns_after_determiners(rng: random.Random) -> list[Case]:
    cues = (("this", "these"), ("one", "two"), ("each", "many"), ("another", "several"))
    return [case for n in NOUNS for case in both_ways(rng.choice(cues), (n, f"{n}s"), n)]


def _verbs_after_subjects(rng: random.Random) -> list[Case]:
    verbs = (("is", "are"), ("was", "were"), ("has", "have"))
    return [case for n in NOUNS for case in both_ways((n, f"{n}s"), rng.choice(verbs), n)]


def _pronouns_after_names(rng: random.Random) -> list[Case]:
    couples = zip(lexicon.MEN, rng.sample(lexicon.WOMEN, len(lexicon.WOMEN)), strict=True)
    return [case for names in couples for case in both_ways(names, ("he", "she"), names[0])]


TUNING = {
    "language": Skill(
        "facts",
        partial(looked_up, lexicon.LANGUAGES),
        ("People in {0} speak", "The official language of {0} is", "Off to {0}? Learn some"),
    ),
    "participle": Skill(
        "word forms",
        partial(looked_up, lexicon.PARTICIPLES),
        ("I like to {0}. I love", "Do they {0}? They are", "Told to {0}, he began"),
    ),
    "full name": Skill(
        "copying",
        _full_names,
        ("{0} {1} came. I met {0}", "By {0} {1}\nAbout {0}", "Is it {0} {1}? Yes, {0}"),
    ),
    "later year": Skill(
        "comparison",
        partial(_ranges, range(1920, 1992)),
        ("The war lasted from {0} to", "He was mayor ({0} until", "Between {0} and"),
    ),
    "determiner": Skill(
        "agreement",
        _nouns_after_determiners,
        ("Look at {0}", "I know that {0} old", "Why did {0} small"),
    ),
    "counting": Skill(
        "sequence",
        partial(_successors, [[str(number) for number in range(11, 90)]]),
        ("{0}; {1};", "See pages {0} and {1} and", "Day {0}. Day {1}. Day"),
    ),
}

REPORTED = {
    "country": Skill(
        "facts",
        partial(looked_up, lexicon.COUNTRIES),
        ("{0} is a city in", "She was born in {0},", "Visit {0}, the pride of"),
    ),
    "comparative": Skill(
        "word forms",
        partial(looked_up, lexicon.COMPARATIVES),
        ("It was {0}, and got even", "A {0} one, or a much", "Not just {0} but"),
    ),
    "word pair": Skill(
        "copying",
        _word_pairs,
        ("List: {0}, {1}, {0},", "The {0} {1} is a {0}", 'Type "{0} {1}". I typed "{0}'),
    ),
    "larger number": Skill(
        "comparison",
        partial(_ranges, range(20, 92)),
        ("They are aged between {0} and", "It lasts {0} to", "See pages {0} through"),
    ),
    "verb number": Skill(
        "agreement",
        _verbs_after_subjects,
        ("The old {0}", "I think our {0} here", "Sadly, her {0} really"),
    ),
    "pronoun gender": Skill(
        "agreement",
        _pronouns_after_names,
        ("{0} said that", "When {0} got home,", "I asked {0} if"),
    ),
    "next in series": Skill(
        "sequence",
        partial(_successors, lexicon.SERIES),
        ("{0}, {1},", "We did {0} and {1} and", "Not {0} or {1} or"),
    ),
}

SKILLS = TUNING | REPORTED


def skill_items(
    skill: str, wording: int, count: int, seed: int, half: int | None = None
) -> list[Item]:
    """At most `count` items of a skill. One seed gives the same words in every wording.

    The two values of `half`, 0 and 1, share no group.

    >>> sorted(skill_items("country", 0, 60, seed=0)[0])
    ['bad', 'good', 'group', 'prompt', 'wording']
    """
    rng, frame = random.Random(f"{skill} {seed}"), SKILLS[skill].frames[wording]
    cases = drawn(SKILLS[skill].cases(rng), count, rng, half)
    return [{**case.worded(frame), "wording": str(wording)} for case in cases]


def drawn(
    cases: Sequence[Case], count: int, rng: random.Random, half: int | None = None
) -> list[Case]:
    """At most `count` cases, group by group in a random order."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.group, []).append(case)
    order = rng.sample(list(groups.values()), len(groups))
    return [case for group in (order if half is None else order[half::2]) for case in group][:count]
