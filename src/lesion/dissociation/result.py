"""What `dissociate` returns."""

from dataclasses import dataclass

from lesion.dissociation.verdict import Verdict
from lesion.masks.mask import Mask
from lesion.report.terminal import as_text
from lesion.runs.folder import Json


@dataclass(frozen=True, repr=False)
class Result:
    """`summary` is the content of `result.json`; `seed_masks` has each task's knockout by seed."""

    seed_masks: dict[str, list[Mask]]
    summary: Json

    @property
    def masks(self) -> dict[str, Mask]:
        """For each task, the knockout of the seed that was best on validation."""
        tasks = self.summary["tasks"]
        return {
            name: masks[tasks[name]["knockout"]["best"]] for name, masks in self.seed_masks.items()
        }

    @property
    def verdict(self) -> Verdict:
        return self.summary["verdict"]

    def __repr__(self) -> str:
        return as_text(self.summary)
