"""The searches of a dissociation: each task's seeds, then the controls."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from lesion.dissociation import store
from lesion.dissociation.bench import Bench
from lesion.dissociation.damage import selectivity
from lesion.dissociation.knockout import find_knockout
from lesion.dissociation.splits import TEST
from lesion.dissociation.summary import Searches
from lesion.masks.mask import Mask
from lesion.models.copies import untrained_twin
from lesion.progress import announce
from lesion.runs.folder import Json, digest


class Searcher:
    """Runs each search of a dissociation, or takes it from the run folder."""

    def __init__(self, bench: Bench, folder: Path | None, progress: bool) -> None:
        self._bench, self._folder, self._progress = bench, folder, progress
        self._keeping = bench.settings.objective == "keep"
        self._total = len(bench.pool.names) * (bench.settings.mask_seeds + self._keeping) + 1
        self._started = 0

    def run(self) -> list[Searches]:
        bench = self._bench
        by_task = [
            [
                self._search(bench, task, f"{store.file_stem(name)}@{index}")
                for index in range(bench.settings.mask_seeds)
            ]
            for task, name in enumerate(bench.pool.names)
        ]
        shuffled = self._shuffled_control()
        return [
            Searches(
                masks=[mask for mask, _ in found],
                records=[record for _, record in found],
                controls={"shuffled": shuffled, **self._untrained_control(task)},
            )
            for task, found in enumerate(by_task)
        ]

    def _shuffled_control(self) -> float:
        dealt = self._bench.splits.dealt_at_random(self._bench.settings.seed)
        bench = replace(self._bench, splits=dealt)
        _, record = self._search(bench, 0, "@shuffled", is_control=True)
        return float(selectivity(bench.damages(bench.spread(record["ablated"]), TEST), 0))

    def _untrained_control(self, task: int) -> dict[str, float]:
        """How selective a skill the same search can carve out of an untrained twin."""
        if not self._keeping:
            return {}
        twin = untrained_twin(self._bench.model, self._bench.settings.seed)
        bench = replace(self._bench, model=twin)
        name = store.file_stem(bench.pool.names[task])
        _, record = self._search(bench, task, f"{name}@untrained", is_control=True)
        skill = 1 - bench.damages(bench.spread(record["kept"]), TEST)
        return {"untrained": float(selectivity(skill, task))}

    def _search(
        self, bench: Bench, task: int, stem: str, is_control: bool = False
    ) -> tuple[Mask, Json]:
        self._started += 1
        label = f"search {self._started}/{self._total} ({stem})" if self._progress else None
        seed = int(digest([bench.settings.seed, self._started])[:8], 16)
        find = partial(find_knockout, bench, task, seed, label, is_control)
        mask, record = store.resume_search(self._folder, stem, find)
        if label:
            announce(f"{label}: {mask.removed} {mask.unit}s")
        return mask, record
