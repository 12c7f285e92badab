"""The published means, as computed from the result files of the authors' repository at 20b3b01."""

from lesion.studies.subroutines.networks import MODULAR, SIMCLR

# (D_sub, D_abl) for ResNet50, Wide ResNet50, ResNet50 after SimCLR, and ResNet50 pruned.
_VISION: dict[tuple[str, str], list[tuple[float, float] | None]] = {
    ("inside-contact", "inside"): [(0.735, -0.108), (0.650, 0.017), (0.636, -0.019), None],
    ("inside-contact", "contact"): [(0.535, -0.071), (0.717, -0.332), (0.404, -0.343), None],
    ("inside-number", "inside"): [(0.603, -0.187), (0.617, -0.104), (0.494, -0.161), None],
    ("inside-number", "number"): [(0.538, -0.119), (0.514, -0.143), (0.380, -0.007), None],
    ("number-contact", "contact"): [
        (0.543, -0.317),
        (0.575, -0.493),
        (0.487, -0.150),
        (0.513, -0.384),
    ],
    ("number-contact", "number"): [
        (0.563, -0.011),
        (0.591, -0.024),
        (0.489, -0.188),
        (0.506, -0.071),
    ],
}
# For BERT-Small from scratch, and pretrained.
_LANGUAGE = {
    ("agreement-sg", "subject"): [(0.462, -0.417), (0.711, -0.506)],
    ("agreement-sg", "verb"): [(0.321, -0.260), (0.279, -0.417)],
    ("agreement-pl", "subject"): [(0.551, -0.313), (0.729, -0.462)],
    ("agreement-pl", "verb"): [(0.564, 0.003), (0.684, -0.601)],
    ("anaphora-sg", "pronoun"): [(0.418, -0.135), (0.315, -0.118)],
    ("anaphora-sg", "antecedent"): [(0.321, -0.211), (0.163, -0.208)],
    ("anaphora-pl", "pronoun"): [(0.644, -0.278), (0.686, -0.431)],
    ("anaphora-pl", "antecedent"): [(0.382, -0.461), (0.626, -0.608)],
}


def published_means(
    task: str, subroutine: str, model: str, pretrained: bool, pruned: bool
) -> tuple[float, float] | None:
    """(D_sub, D_abl) of the paper's counterpart of this model, if it has one."""
    if model.endswith(MODULAR):
        return None
    if (task, subroutine) in _LANGUAGE:
        return None if pruned else _LANGUAGE[task, subroutine][pretrained]
    variants = ["wide" in model, model.endswith(SIMCLR), pruned]
    if "vit" in model or sum(variants) > 1:
        return None
    return _VISION[task, subroutine][variants.index(True) + 1 if any(variants) else 0]
