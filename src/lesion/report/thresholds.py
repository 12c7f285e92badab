"""The thresholds that the pages quote, until runs store their own."""

MARGIN_GONE, REFERENCE_ITEMS, VALIDATION_ITEMS = 0.15, 128, 64
CROSSING, MAX_COLLATERAL, MIN_SELECTIVITY = 0.25, 0.4, 0.2
FALSE_DISCOVERIES, EXPLAINED, MIN_SKILLS, WORTH_A_LOOK = 0.05, 0.75, 5, 0.15


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
