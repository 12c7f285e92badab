"""Three kinds of agreement, each in two forms, and a skill that is no agreement."""

import random

from lesion.studies.stimuli import lexicon
from lesion.studies.stimuli.demo import NOUNS
from lesion.studies.stimuli.skills import Case, Item, both_ways, drawn, skill_items

CONTROL = "control"
KINDS = {
    "verb: be": "verb",
    "verb: others": "verb",
    "determiner: this": "determiner",
    "determiner: one": "determiner",
    "reflexive: number": "reflexive",
    "reflexive: gender": "reflexive",
    "country": CONTROL,
}

_BE = (("is", "are"), ("was", "were"))
_OTHER_VERBS = (("seems", "seem"), ("has", "have"), ("does", "do"), ("gets", "get"))
_PEOPLE = """
    actor agent artist author boy brother client customer doctor driver farmer friend guard guest
    judge kid king lawyer leader manager neighbor officer owner patient pilot player prisoner
    professor reader reporter scientist servant soldier student teacher visitor worker writer
""".split()


def agreement_tasks(count: int, seed: int) -> dict[str, list[Item]]:
    """At most `count` items for each task of `KINDS`. Every sentence comes with both answers."""
    rng = random.Random(f"agreement {seed}")

    def verbs(forms: tuple[tuple[str, str], ...]) -> list[Case]:
        return [c for n in NOUNS for c in both_ways((n, f"{n}s"), rng.choice(forms), n)]

    def nouns(*cues: str) -> list[Case]:
        return [c for n in NOUNS for c in both_ways(cues, (n, f"{n}s"), n)]

    numbers = [c for n in _PEOPLE for c in both_ways((n, f"{n}s"), ("himself", "themselves"), n)]
    couples = zip(lexicon.MEN, lexicon.WOMEN, strict=True)
    genders = [c for names in couples for c in both_ways(names, ("himself", "herself"), names[0])]
    worded = {
        "verb: be": (verbs(_BE), "The old {0}"),
        "verb: others": (verbs(_OTHER_VERBS), "I think our {0} often"),
        "determiner: this": (nouns("this", "these"), "Look at {0}"),
        "determiner: one": (nouns("one", "two"), "We found {0} small"),
        "reflexive: number": (numbers, "The {0} hurt"),
        "reflexive: gender": (genders, "Then {0} blamed"),
    }
    return {
        name: [case.worded(frame) for case in drawn(cases, count, rng)]
        for name, (cases, frame) in worded.items()
    } | {"country": skill_items("country", 1, count, seed)}
