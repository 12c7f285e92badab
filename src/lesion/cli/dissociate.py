"""`lesion dissociate`."""

from pathlib import Path

from lesion.cli.item_flags import AS_THEY_ARE, ItemFlags, Revision
from lesion.cli.options import HERE, Where
from lesion.dissociation.source import Source
from lesion.errors import LesionError, nearest
from lesion.masks.unit import Unit
from lesion.models.hub import ModelSpec
from lesion.results.settings import (
    DEFAULT_SEARCH,
    MAX_TASKS,
    Method,
    ObjectiveName,
    Search,
    Settings,
    StandIn,
)
from lesion.tasks.file_text import read_text
from lesion.tasks.spec import TaskSpec


def dissociate(
    model: str,
    files: list[Path],
    /,
    *,
    out: Path | None = None,
    unit: Unit = "neuron",
    ablation: StandIn | None = None,
    mask: list[str] | None = None,
    transfer: list[str] | None = None,
    general: Path | None = None,
    objective: ObjectiveName = "knockout",
    method: Method = "auto",
    size: float | None = None,
    include: list[str] | None = None,
    site: list[str] | None = None,
    heads: int | None = None,
    seed: int = 0,
    mask_seeds: int = 3,
    steps: int | None = None,
    batch_size: int | None = None,
    revision: Revision = None,
    reading: ItemFlags = AS_THEY_ARE,
    where: Where = HERE,
) -> None:
    """Remove the part that each task needs, and tell how the tasks relate.

    Parameters
    ----------
    model
        A hub name or a folder.
    files
        The items: a file for each of two or more tasks.
    out
        The run folder. Running again resumes it.
    unit
        What a mask removes.
    ablation
        What a removed unit is set to. By default its mean, or what a saved --mask says.
    mask
        TASK=FILE: judge this mask, and search for none. The file is a saved mask, or lists units
        such as L9.H9. May be repeated.
    transfer
        TASK=FILE: other items of the same skill, on which its knockout is scored too.
    general
        A text file, one passage a line, on which to measure what else the knockouts cost.
    objective
        Search for the part that the task can't do without, or for one that does it alone.
    method
        How units are ranked. Auto goes by their effects, and learns gates where it must.
    size
        Units in each knockout: a count, or a share below 1. By default the search chooses.
    include
        Search only the sites that match this glob. May be repeated.
    site
        For a model that isn't recognised: a glob for the layers that read the units.
    heads
        With --site and --unit head: the number of heads in each layer.
    seed
        Decides which items each search sees, and the searches.
    mask_seeds
        Searches for each task. Each is tested on a third of the items that it never saw.
    steps
        Steps of learning gates: 20 with auto, otherwise 60.
    batch_size
        Items of each task in a step: 16 with auto, otherwise 24.
    """
    if out is None and not where.dry_run:
        raise LesionError("give a run folder with --out, or ask for a --dry-run")
    if heads is not None and (not site or unit != "head"):
        raise LesionError("--heads goes with --site and --unit head")
    given = {"steps": steps, "batch_size": batch_size}
    search = (DEFAULT_SEARCH if method == "auto" else Search(method=method)).changed(
        **{name: value for name, value in given.items() if value is not None}
    )
    settings = Settings(
        objective=objective, size=size, seed=seed, mask_seeds=mask_seeds, search=search
    )
    if mask and (settings != Settings(seed=seed) or include):
        raise LesionError("--mask replaces the search, so it goes with no option of a search")

    def source_of(*paths: Path) -> Source:
        specs = (TaskSpec(path=path, options=reading.options()) for path in paths)
        return Source(model=ModelSpec(model, revision), tasks=tuple(specs))

    source = source_of(*files)
    if len(files) > MAX_TASKS or not 2 <= len(names := source.check()) <= MAX_TASKS:
        raise LesionError(
            f"give at least two files and at most {MAX_TASKS}, one for each task; or one file "
            "with --task-column. For more tasks, use `lesion map`"
        )
    mask_files = _by_task("--mask", mask, names)
    others = _by_task("--transfer", transfer, list(mask_files or names))
    transfers = {name: source_of(path) for name, path in others.items()}
    if any(len(other.check()) > 1 for other in transfers.values()):
        raise LesionError("a file for --transfer must hold one task")
    text = read_text(general) if general else None

    from lesion.dissociation.estimate import dry_run
    from lesion.dissociation.job import Job
    from lesion.dissociation.stages import run_job

    sites = dict.fromkeys(site, heads) if site and heads else site
    settings = settings.changed(unit=unit, ablation=ablation or "mean")
    job = Job.named(source, settings, where, include, sites, transfers, text, general)
    job = job.with_mask_files(mask_files, ablation) if mask else job
    if out is None or where.dry_run:
        print(dry_run(job, where))
    else:
        print(f"{run_job(job, out, where)}\n\nReport: {out / 'report.html'}")


def _by_task(flag: str, given: list[str] | None, names: list[str]) -> dict[str, Path]:
    files = {}
    for text in given or ():
        # A task's name may hold an equals sign too.
        name = max((name for name in names if text.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            known = nearest(text.partition("=")[0], names)
            raise LesionError(f"{flag} takes TASK=FILE, with a task such as {known}, not {text!r}")
        if name in files:
            raise LesionError(f"{flag} is given twice for {name!r}")
        files[name] = Path(text.removeprefix(f"{name}=")).expanduser()
        if not files[name].exists():
            raise LesionError(f"{files[name]}: no such file")
    return files
