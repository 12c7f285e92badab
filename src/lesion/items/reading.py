"""From a file, a table in memory or a folder of images to the typed rows of each task in it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from lesion.draws import draws
from lesion.errors import LesionError
from lesion.items.columns import Columns
from lesion.items.demonstrations import demonstrated
from lesion.items.file_text import unpacked_name
from lesion.items.formats import read_records, records_of
from lesion.items.header import Header, MissingColumns, exactly, holds
from lesion.items.image_folder import list_images
from lesion.items.kinds import EVERY_KIND, NEIGHBOURS, Kind, kind_of
from lesion.items.layouts import LAYOUTS, spellings
from lesion.items.options import ItemOptions
from lesion.items.pair_columns import join_neighbours
from lesion.items.prompting import prompted
from lesion.items.record import Record
from lesion.items.rows import Labelled
from lesion.items.slips import mended, refuse_lost_prompt
from lesion.progress import announce

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
# A task's rows are all `Item`s or all `Labelled`.
RowsByTask = dict[str, list[Any]]

# However few items are wanted, so many rows show how a task writes its answers.
_ENOUGH_ROWS = 1000
_HOW_TO_NAME = (
    "Say which is which with --columns good=COLUMN,bad=COLUMN and perhaps prompt=COLUMN (in "
    "Python, `columns=`), or make the prompt with --prompt. Choices take prompt, options and "
    "answer; two prompts take good_prompt, bad_prompt and continuation; a classifier takes text "
    "and label. With no header, COLUMN is a position from 1"
)
_HOW_TO_PAIR = (
    "For pairs from neighbouring rows, give --columns is_good=label; for a classifier, "
    "--columns text=sentence"
)


def read_items(
    source: Source,
    options: ItemOptions,
    kinds: Sequence[Kind] = EVERY_KIND,
    name: str | None = None,
    quiet: bool = False,
) -> RowsByTask:
    """Each task's rows. Unless `quiet`, the columns that were read are named on standard error.

    `name` is the task's, unless a column gives that; by default it is the file's.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.is_dir():
        return _read_images(path, options, name)
    name = name or name_of(source)
    try:
        if path:
            records = read_records(
                path, headers_for(options, kinds, name), options.naming(name).rows
            )
        else:
            records = records_of(source)
        tasks, used = parse_records(records, options, kinds, name)
    except MissingColumns as error:
        labelled = holds(error.found, exactly("sentence", "label"))
        advice = _HOW_TO_PAIR if labelled else _HOW_TO_NAME
        if options.files_named and name not in options.files_named:
            advice = f"No --columns starts with {name}::. {advice}"
        raise LesionError(f"{error}. {advice}") from error
    if not quiet:
        # Rows in memory are in plain sight, so they get a line only if text is left out.
        for line in dict.fromkeys(one.describe() for one in used if path or one.left_out()):
            announce(f"{path or 'items'}: {line}")
    if (solved := options.demonstrations) is None:
        return tasks
    solved = solved / path.name if path and solved.is_dir() else solved
    shown = read_items(solved, options.changed(demonstrations=None, items=None), kinds, name, True)
    for task in tasks.keys() - shown.keys():
        raise LesionError(f"{solved} has no demonstrations for the task {task!r}")
    return {task: demonstrated(rows, shown[task], options.join) for task, rows in tasks.items()}


def read_alone(
    source: Source, options: ItemOptions, kinds: Sequence[Kind] = EVERY_KIND
) -> RowsByTask:
    """As `read_items`, where the `options` are for no other source."""
    tasks = read_items(source, options, kinds)
    options.require_names([name_of(source)], tasks)
    return tasks


def name_of(source: Source) -> str:
    return unpacked_name(Path(source)).stem if isinstance(source, str | os.PathLike) else "items"


def headers_for(options: ItemOptions, kinds: Sequence[Kind], name: str) -> list[Header]:
    """The columns that the user names, else those of the templates, else those that we know."""
    if named := options.naming(name).columns.values():
        return [exactly(*named)]
    fields = [field for one in options.templates(name) for field in one.fields]
    if needed := [spellings(f) if f == "subject" else (f,) for f in fields if f != "options"]:
        return [needed]
    public = [exactly(*layout.needs) for layout in LAYOUTS.values()]
    return [*(header for kind in kinds for header in kind.headers), *public]


def parse_records(
    records: Sequence[Record], options: ItemOptions, kinds: Sequence[Kind], name: str
) -> tuple[RowsByTask, list[Columns]]:
    """Each task's rows, and the columns that they came from."""
    if not records:
        return {name: []}, []
    naming, by_task = options.naming(name), defaultdict(list)
    task_column = Columns(records, naming, ()).find("task") if "task" in naming.columns else ""
    for record in records:
        by_task[record.required(task_column).strip() if task_column else name].append(record)

    tasks, used = {}, []
    for task, own in by_task.items():
        if options.prompt and not options.templates(task):
            raise LesionError(f"no --prompt is for the task {task!r}; start one with {task}::")
        runs = Columns(own, naming, options.templates(task)).by_layout()
        for columns in runs:
            columns.note(task_column, "task")
        tasks[task] = mended(
            _sampled_rows({run: kind_of(run, kinds) for run in runs}, options), options
        )
        used += runs
    return tasks, used


def _sampled_rows(runs: Mapping[Columns, Kind], options: ItemOptions) -> list[Any]:
    """Only the records that may be used are made into rows. A record's wordings stay together."""
    records = [
        (columns, record)
        for columns, kind in runs.items()
        for record in (join_neighbours(columns) if kind is NEIGHBOURS else columns.records)
    ]
    most = options.items
    order = _sample(len(records), most and max(most, _ENOUGH_ROWS))
    made = []
    for columns, run in groupby(sorted(order), key=lambda at: records[at][0]):
        made += _rows([records[at][1] for at in run], columns, runs[columns], options)
    wordings = dict(zip(sorted(order), made, strict=True))
    kept = [(at, wording) for at in order for wording in range(len(wordings[at]))][:most]
    return [wordings[at][wording] for at, wording in sorted(kept)]


def _sample(count: int, most: int | None) -> list[int]:
    """Not the first rows, since files are often sorted. A larger sample begins with a smaller."""
    return draws("sample").permutation(count)[:most].tolist() if most else list(range(count))


def _rows(
    records: Sequence[Record], columns: Columns, kind: Kind, options: ItemOptions
) -> list[list[Any]]:
    """Each record's row in each wording."""
    if kind.draft is None:
        _refuse_for_a_classifier(options.wording)
        return [[row] for row in _labelled(records, columns)]
    items = prompted(kind.draft(records, columns), columns)
    refuse_lost_prompt(records, [own[0] for own in items], columns)
    return items


def _labelled(records: Sequence[Record], columns: Columns) -> list[Labelled]:
    texts = list(filter(None, map(columns.take, ("text", "text_pair"))))
    label, group = columns.take("label"), columns.take("group")
    return [
        Labelled(
            texts=tuple(record.required(column).strip() for column in texts),
            label=record.required(label).strip(),
            group=record.text(group),
            where=record.where,
        )
        for record in records
    ]


def _read_images(folder: Path, options: ItemOptions, name: str | None) -> RowsByTask:
    images = list_images(folder)
    _refuse_for_a_classifier(options.model_dump(exclude={"items"}, exclude_defaults=True))
    name = name or Path(os.path.abspath(folder)).name  # noqa: PTH100 (keeps a link's name)
    return {name: [images[at] for at in sorted(_sample(len(images), options.items))]}


def _refuse_for_a_classifier(flags: Iterable[str]) -> None:
    for flag in flags:
        raise LesionError(f"--{flag.replace('_', '-')} doesn't apply to a classifier's items")
