"""Tell whether a neural network keeps two skills in separate parts.

`api.py` lists the public names. Each loads on its own when it is first used, so that the command
line starts at once, and a result opens without torch.
"""

import ast
from importlib import import_module
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lesion.api import *  # noqa: F403
else:
    # Read and not run, since running it would import everything.
    _HOMES = {
        name.name: line.module
        for line in ast.parse(files(__name__).joinpath("api.py").read_text("utf-8")).body
        if isinstance(line, ast.ImportFrom)
        for name in line.names
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'lesion' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))

    def __dir__() -> list[str]:
        return __all__
