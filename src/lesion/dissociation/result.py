"""What `dissociate` returns."""

from dataclasses import dataclass

from lesion.dissociation.verdict import Verdict
from lesion.masks.mask import Mask
from lesion.report.terminal import as_text
from lesion.runs.folder import Json


@dataclass(frozen=True, repr=False)
class Result:
    """`masks[name]`, applied, knocks that task out. `summary` is the content of `result.json`."""

    masks: dict[str, Mask]
    summary: Json

    @property
    def verdict(self) -> Verdict:
        return self.summary["verdict"]

    def __repr__(self) -> str:
        return as_text(self.summary)
