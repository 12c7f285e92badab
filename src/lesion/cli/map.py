"""`lesion map`."""

from collections.abc import Iterator
from pathlib import Path

from lesion.cli.item_flags import AS_THEY_ARE, ItemFlags, Revision
from lesion.cli.options import HERE, Where
from lesion.dissociation.source import Source
from lesion.errors import LesionError
from lesion.models.hub import ModelSpec
from lesion.results.settings import DEFAULT_ITEMS, MAX_SKILLS, MapSettings, MapUnit, StandIn
from lesion.tasks.spec import TaskSpec


def map(
    model: str,
    paths: list[Path],
    /,
    *,
    out: Path | None = None,
    checkpoint: list[str] | None = None,
    unit: MapUnit = "neuron",
    ablation: StandIn = "mean",
    include: list[str] | None = None,
    site: list[str] | None = None,
    heads: int | None = None,
    seed: int = 0,
    revision: Revision = None,
    reading: ItemFlags = AS_THEY_ARE,
    where: Where = HERE,
) -> None:
    """Knock out each of many skills, and draw which others go with it.

    Parameters
    ----------
    model
        A hub name or a folder.
    paths
        Files of items, or folders of them: from 2 to 500 tasks. Up to 400 items of each are used,
        unless --items says otherwise.
    out
        The run folder. Running again resumes it, also with more tasks or checkpoints.
    checkpoint
        Map this in place of MODEL: one of its revisions or subfolders, or any other model. Repeat
        it, the earliest first, to see when skills appear and come apart.
    unit
        What a knockout removes.
    ablation
        What a removed unit is set to.
    include
        Search only the sites that match this glob. May be repeated.
    site
        For a model that isn't recognised: a glob for the layers that read the units.
    heads
        With --site and --unit head: the number of heads in each layer.
    seed
        Decides which items the searches see, and the searches.
    """
    if out is None and not where.dry_run:
        raise LesionError("give a run folder with --out, or ask for a --dry-run")
    if heads is not None and (not site or unit != "head"):
        raise LesionError("--heads goes with --site and --unit head")
    if checkpoint and revision:
        raise LesionError("--checkpoint names revisions itself, so it doesn't go with --revision")
    if checkpoint and len({name.casefold() for name in checkpoint}) < len(checkpoint):
        raise LesionError("a checkpoint is given twice")
    options = reading.options()
    settings = MapSettings(
        unit=unit, ablation=ablation, items=options.items or DEFAULT_ITEMS, seed=seed
    )
    options = options.changed(items=settings.items)
    specs = tuple(spec for path in paths for spec in TaskSpec.under(path, options))
    source = Source(model=ModelSpec(model, revision), tasks=specs)
    if len(specs) > MAX_SKILLS or not 2 <= len(source.check()) <= MAX_SKILLS:
        raise LesionError(f"a map takes from 2 to {MAX_SKILLS} tasks: a file for each")
    models = {name: _checkpoint(model, name) for name in checkpoint or ()}
    for spec in models.values():
        spec.content_hash()  # So that one which is missing shows before the first is mapped.

    from lesion.dissociation.map.estimate import dry_run
    from lesion.dissociation.map.job import MapJob
    from lesion.dissociation.map.stages import run_map, run_series

    def jobs() -> Iterator[MapJob]:
        sites = dict.fromkeys(site, heads) if site and heads else site
        for spec in models.values() or [source.model]:
            yield MapJob.named(source.changed(model=spec), settings, where, include, sites)

    if out is None or where.dry_run:
        print(dry_run(jobs(), where))
        return
    found = (
        run_series(list(models), jobs(), out, where)
        if models
        else run_map(next(jobs()), out, where)
    )
    print(f"{found}\n\nReport: {out / 'report.html'}")


def _checkpoint(model: str, name: str) -> ModelSpec:
    if (inside := Path(model).expanduser() / name).is_dir():
        return ModelSpec(inside)
    is_model = Path(name).expanduser().is_dir() or ("/" in name and not name.startswith("refs/"))
    return ModelSpec(name) if is_model else ModelSpec(model, name)
