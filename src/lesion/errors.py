"""What the library raises and warns when the cause lies in its input."""

import difflib
from collections.abc import Iterable


class LesionError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


class LesionWarning(UserWarning):
    """Something that may make a result mean less than it seems to."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """The few valid names most like `name`, ready for an error message."""
    return ", ".join(map(repr, difflib.get_close_matches(name, list(valid), n=3, cutoff=0)))
