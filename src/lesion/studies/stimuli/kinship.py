"""One-step deductions about a family, under names that mean more or less."""

import numpy as np

CONDITIONS = (
    *("real", "permuted", "nonsense", "symbols", "other symbols"),
    *("real, no rules", "symbols, no rules"),
)

# A link, and what it makes of a male and of a female.
_RULES = (
    ("parent", "father", "mother"),
    ("child", "son", "daughter"),
    ("sibling", "brother", "sister"),
    ("spouse", "husband", "wife"),
)
# None gives a gender away.
_PEOPLE = "Alex Sam Lee Kim Pat Chris Jordan Taylor Casey Robin Jamie Morgan".split()
_NONSENSE = "dax wug fep blick toma zorp glim snod vark mib plon trell".split()


def problem(rng: np.random.Generator) -> dict[str, tuple[str, str]]:
    """For each condition, a question whose answer is yes and one whose answer is no.

    They differ only in the person asked about, and both people have the link.
    """
    own, *others = (_RULES[index] for index in rng.permutation(len(_RULES)))
    real = [*own, "male", "female"]
    names = {
        "real": real,
        # Another link's conclusions, and of the opposite gender.
        "permuted": [own[0], others[0][2], others[0][1], "male", "female"],
        "nonsense": rng.choice(_NONSENSE, 5, replace=False).tolist(),
        "symbols": [f"r{number}" for number in rng.permutation(9)[:5] + 1],
    }
    # The same symbols, each in another role: a draw as likely as the first.
    names["other symbols"] = np.roll(names["symbols"], 1).tolist()
    *pair, anchor = rng.choice(_PEOPLE, 3, replace=False)
    asked, rule_order, fact_order = rng.integers(2), rng.permutation(2), rng.permutation(2)
    questions = {}
    for condition in CONDITIONS:
        link, *words = names[condition.partition(",")[0]]
        results, genders = words[:2], words[2:]
        rules = [f"Every {genders[i]} {link} is a {results[i]}." for i in rule_order]
        facts = [f"{pair[i]} is a {genders[i]} {link} of {anchor}." for i in fact_order]
        context = " ".join(facts if condition.endswith("no rules") else rules + facts)
        yes, no = (
            f"{context}\nQuestion: Is {person} a {results[asked]} of {anchor}? Yes or no?\nAnswer:"
            for person in (pair[asked], pair[1 - asked])
        )
        questions[condition] = yes, no
    return questions
