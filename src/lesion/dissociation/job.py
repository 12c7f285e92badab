"""What a run is asked to do, and the checks that it passes before the long work."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter
from torch import nn

from lesion.discovery.ablations import ablations_for
from lesion.dissociation import prepare
from lesion.dissociation.collateral import General, intact_losses
from lesion.dissociation.folds import Folds
from lesion.dissociation.scoring import Carried
from lesion.dissociation.setup import Loaded, Setup, pool_of, set_up
from lesion.dissociation.source import Source
from lesion.errors import LesionError
from lesion.masks.locate import NamedSites, Patterns
from lesion.masks.mask import Mask
from lesion.masks.names import read_names
from lesion.masks.select import count_units
from lesion.masks.state import frozen
from lesion.results.settings import Settings, StandIn
from lesion.runs.compute import Compute
from lesion.runs.folder import digest
from lesion.runs.workers import home_device
from lesion.tasks.protocol import Task
from lesion.tasks.text import Text


@dataclass(frozen=True)
class Job:
    """The arguments of `dissociate` or `evaluate`. Only a `source` lets other processes help."""

    model: nn.Module
    tasks: Mapping[str, Task]
    settings: Settings
    masks: Mapping[str, Mask] | None = None
    include: Patterns | None = None
    sites: NamedSites | None = None
    transfer: Mapping[str, Task] = field(default_factory=dict)
    general: General | None = None
    source: Source | None = None
    transfer_sources: Mapping[str, Source] = field(default_factory=dict)
    general_file: Path | None = None

    @classmethod
    def named(
        cls,
        source: Source,
        settings: Settings,
        compute: Compute,
        include: Patterns | None = None,
        sites: NamedSites | None = None,
        transfer: Mapping[str, Source] | None = None,
        text: str | None = None,
        text_file: Path | None = None,
    ) -> Self:
        """Load what the command line names. `text` is the general data, from `text_file`."""
        device = str(home_device(compute))
        model, tasks = source.load(device)
        others = {
            name: next(iter(s.load(device)[1].values())) for name, s in (transfer or {}).items()
        }
        general = None if text is None else Text(text, source.model.load(device)[1])
        sources = {name: other.anchored() for name, other in (transfer or {}).items()}
        return cls(
            model,
            tasks,
            settings,
            None,
            include,
            sites,
            others,
            general,
            source.anchored(),
            sources,
            text_file and text_file.resolve(),
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """What it takes to repeat the run, beside the source and the settings, as JSON."""
        given = {
            "include": self.include,
            "sites": self.sites,
            "transfer": {name: s.tasks[0].path for name, s in self.transfer_sources.items()},
            "general": self.general_file,
        }
        used = {name: value for name, value in given.items() if value}
        return TypeAdapter(dict).dump_python(used, mode="json")

    def with_mask_files(self, files: Mapping[str, Path], ablation: StandIn | None) -> Self:
        """Without `ablation`, a saved mask repeats its own, and a list of names takes the mean."""
        masks, kinds = {}, set[StandIn]()
        for name, path in files.items():
            if path.suffix.lower() == ".safetensors":
                masks[name] = Mask.load(path)
                kinds.add("zero" if masks[name].means is None else "mean")
            else:
                masks[name] = Mask.without(self.model, read_names(path), sites=self.sites)
        if ablation is None and len(kinds) > 1:
            raise LesionError(
                "the masks were saved for different ablations; choose with --ablation"
            )
        settings = self.settings.changed(ablation=ablation or next(iter(kinds), "mean"))
        return replace(self, masks=masks, settings=settings)

    @contextmanager
    def checked(self) -> Iterator["Checked"]:
        """Everything that can go wrong before the long work does so here."""
        model, settings, notes = self.model, self.settings, list[str]()
        prepare.require_task_names(self.tasks)
        prepare.require_known("a transfer", self.transfer, list(self.masks or self.tasks))
        pool = pool_of(model, self.tasks)
        prepare.require_writable(pool)
        folds = Folds.of(pool, settings.seed)
        general = None if self.general is None else intact_losses(model, self.general)
        with frozen(model):
            if self.masks is None:
                layout, notes = prepare.sites_to_search(
                    model, pool, folds, settings.unit, self.include, self.sites
                )
            else:
                layout = prepare.common_layout(model, self.masks, pool.names)
            if settings.size is not None:
                count_units(settings.size, layout)
            sample = prepare.sample_margins(model, pool, folds)
        ablation = settings.ablation if settings.ablation in ablations_for(layout) else "zero"
        masks = {
            name: Mask.removing(layout, [], mask.means).replace(mask)
            for name, mask in (self.masks or {}).items()
        }
        with ExitStack() as held:

            def setup_of(loaded: Loaded, source: Source | None) -> Setup:
                return held.enter_context(set_up(loaded, settings.seed, source))

            transfer = {}
            for name, task in self.transfer.items():
                other = pool_of(model, {f"transfer of {name}": task})
                loaded = Loaded(model, layout, other, Folds.of(other, settings.seed))
                with frozen(model):
                    prepare.sample_margins(model, other, loaded.folds)
                transfer[name] = setup_of(loaded, self.transfer_sources.get(name))
            yield Checked(
                setup_of(Loaded(model, layout, pool, folds), self.source),
                settings.changed(unit=layout.unit, ablation=ablation),
                masks,
                transfer,
                None if general is None else digest(general.tolist()),
                sample,
                notes,
            )


@dataclass(frozen=True)
class Checked:
    """`general` is a checksum, and `sample` has the intact margins that the checks took."""

    setup: Setup
    settings: Settings
    masks: Mapping[str, Mask]
    transfer: Mapping[str, Setup]
    general: str | None
    sample: np.ndarray
    notes: list[str]

    @property
    def identity(self) -> dict[str, object]:
        """Transfer and general data are no part of it, so they can be added to a finished run."""
        return {
            **self.setup.model_dump(include={"algorithm", "weights", "sites"}),
            "settings": self.settings.model_dump(mode="json"),
            "items": dict(self.setup.tasks),
            "masks": {name: Carried.of(mask).checksum[:16] for name, mask in self.masks.items()},
        }
