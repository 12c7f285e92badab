"""What a paper should cite, and how a command is written out for its reader."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

BREAK_IT_DOWN = (
    "Lepori, Serre and Pavlick (2023). Break It Down: Evidence for Structural Compositionality in "
    "Neural Networks. NeurIPS. arXiv:2301.10884."
)
# Those that a run's rules may cite, by the words that do.
METHODS = {
    "integrated gradient": "Sundararajan, Taly and Yan (2017). Axiomatic Attribution for Deep "
    "Networks. ICML. arXiv:1703.01365.",
    "Savarese": "Savarese, Silva and Maire (2020). Winning the Lottery with Continuous "
    "Sparsification. NeurIPS. arXiv:1912.04427.",
    "Louizos": "Louizos, Welling and Kingma (2018). Learning Sparse Neural Networks through L0 "
    "Regularization. ICLR. arXiv:1712.01312.",
    "Benjamini": "Benjamini and Hochberg (1995). Controlling the false discovery rate: a practical "
    "and powerful approach to multiple testing. Journal of the Royal Statistical Society B, 57(1).",
}
_SPARSER = "Jin et al. (2026). Farther the Shift, Sparser the Representation. arXiv:2603.03415."
_PRUNING = (
    "Singh and Hakkani-Tur (2026). Do LLMs Encode Functional Importance of Reasoning Tokens? ACL. "
    "arXiv:2601.03066."
)
_SCALING = (
    "Redhardt, Akram and Schug (2025). Scaling can lead to compositional generalization. NeurIPS. "
    "arXiv:2507.07207."
)

# The paper behind each study or tool. It is no field of a run, so that older folders have it too.
BUILDS_ON = {
    "curriculum": "Castellon and Biswas (2026). Biregular Sparse Initialization Shifts the Rate "
    "and Shape of Compositional Escape in Sequential Arithmetic Curricula. Workshop on "
    "Compositional Learning, ICML.",
    "demonstrations": _SPARSER,
    "depth": "Liu et al. (2024). MobileLLM. ICML. arXiv:2402.14905.",
    "familiarity": _SPARSER,
    "fragility": "Kumar, Clune, Lehman and Stanley (2025). The Fractured Entangled Representation "
    "Hypothesis. arXiv:2505.11581.",
    "gauge": _SPARSER,
    "language": BREAK_IT_DOWN,
    "nesting": "Cheng and Amiri (2025). Linguistic Blind Spots of Large Language Models. CMCL "
    "workshop. arXiv:2503.19260.",
    "prune-tokens": _PRUNING,
    "scaling": _SCALING,
    "semantics": "Tang et al. (2023). LLMs are In-Context Semantic Reasoners rather than Symbolic "
    "Reasoners. arXiv:2305.14825.",
    "sparsity-cause": _SCALING,
    "subgraphs": "Dziri et al. (2023). Faith and Fate. NeurIPS. arXiv:2305.18654.",
    "token-pruning": _PRUNING,
    "vision": BREAK_IT_DOWN,
}


def software(provenance: Mapping[str, Any]) -> str:
    """As in CITATION.cff, with the version that made the run."""
    return (
        "The lesion contributors (2026). lesion: tell whether a neural network keeps two skills in "
        f"separate parts. Software, version {provenance['lesion']}."
    )


def cited(reference: str) -> str:
    """As it stands in a text.

    >>> cited(BREAK_IT_DOWN)
    'Lepori, Serre and Pavlick, 2023'
    """
    return reference.partition(")")[0].replace(" (", ", ")


def shell_command(words: Iterable[Any], flags: Mapping[str, Any]) -> str:
    """A flag is left out at None or False, stands alone at True, and is repeated for a list.

    >>> shell_command(["score", "my items.csv"], {"chat": True, "join": "-", "items": None})
    "lesion score 'my items.csv' --chat --join=- --out again"
    """
    typed = ["lesion", *map(str, words)]
    for name, given in {**flags, "out": "again"}.items():
        flag = f"--{name.removeprefix('--').replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                typed.append(flag)
            elif value is not None and value is not False:
                typed += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    return " ".join(map(_quoted, typed))


def _quoted(word: str) -> str:
    """A shell takes a quoted `~` for a name.

    >>> print(_quoted("~/my items.csv"), _quoted("verbs=~/more.csv"))
    ~/'my items.csv' verbs="$HOME"/more.csv
    """
    if word.startswith("~/"):
        return f"~/{shlex.quote(word[2:])}"
    return '="$HOME"/'.join(map(shlex.quote, word.split("=~/", 1)))
