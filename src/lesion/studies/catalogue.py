"""The studies, by name."""

from lesion.errors import LesionError
from lesion.studies.calibration.study import CALIBRATION
from lesion.studies.curriculum.study import CURRICULUM
from lesion.studies.study import Study
from lesion.studies.subroutines.presets import LANGUAGE, VISION

STUDIES = {study.name: study for study in (CALIBRATION, VISION, LANGUAGE, CURRICULUM)}


def find(name: str) -> Study:
    if name not in STUDIES:
        raise LesionError(f"there is no study {name!r}; choose from {list(STUDIES)}")
    return STUDIES[name]


def listing() -> str:
    lines = [f"{name:<13}{study.about}" for name, study in STUDIES.items()]
    return "\n".join([*lines, "", "Run one with: lesion study NAME --preset laptop --out DIR"])
