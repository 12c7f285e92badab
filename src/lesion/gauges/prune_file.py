"""`lesion prune-tokens`: shorten each chain of reasoning in a file."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from lesion.atomic import write_atomically
from lesion.errors import LesionError
from lesion.gauges.pruning import Chain, Objective, greedy, log_probabilities, tokenised
from lesion.models.copies import fingerprint
from lesion.models.hub import load_language_model
from lesion.progress import track
from lesion.report.page import Section, Shaded, Summary
from lesion.report.store import save_summary
from lesion.runs.folder import Json, claimed, digest, provenance, read_json, write_json
from lesion.tasks.table import Record, read_records

COLUMNS = ("question", "reasoning", "answer")

_CHAINS_SHOWN = 200


def prune_file(
    name: str, file: Path, out: Path | None, objective: Objective, keep: float, device: str
) -> Iterator[str]:
    """One line of JSON for each chain. With `out`, they are saved too, and a run resumes."""
    if not 0 <= keep <= 1:
        raise LesionError(f"keep is the share of tokens that stay, from 0 to 1, not {keep}")
    started, records = time.monotonic(), read_records(file, [COLUMNS])
    texts = [_parts(record) for record in records]
    model, tokenizer = load_language_model(name, device)
    chains = [tokenised(model, tokenizer, t, r.where) for t, r in zip(texts, records, strict=True)]
    settings: Json = {"objective": objective, "keep": keep}
    rows = []
    with ExitStack() as held:
        if out is not None:
            items = digest([texts, [chain.tokens for chain in chains]])
            identity = {"prune-tokens": items, "weights": fingerprint(model), **settings}
            held.enter_context(claimed(out, identity))
        for index in track(range(len(chains)), "pruning"):
            path = out and out / "trials" / f"{index + 1}.json"
            if path and path.exists():
                rows.append(read_json(path))
            else:
                deleted = greedy(model, chains[index], objective, keep)
                rows.append(pruned(model, tokenizer, texts[index], chains[index], deleted))
                if path:
                    write_json(path, rows[-1])
            yield json.dumps(rows[-1])
        if out is not None:
            write_atomically(out / "pruned.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
            settings |= {"model": name, "file": file.name}
            about = {"kind": "prune-tokens", "status": "complete", "settings": settings}
            save_summary(out, about, _summary(rows), provenance(started))


def _parts(record: Record) -> list[str]:
    for column in (column for column in COLUMNS if not record.text(column)):
        raise LesionError(f"{record.where}: the column {column!r} is missing or empty")
    return [record.text(column) for column in COLUMNS]


def pruned(
    model: nn.Module, tokenizer: Any, parts: list[str], chain: Chain, deleted: list[int]
) -> Json:
    """`prompt` and `completion` are the names that fine-tuning tools read."""
    short, rank = chain.without(deleted), {at: step + 1 for step, at in enumerate(deleted)}
    reasoning = tokenizer.decode(short.reasoning, clean_up_tokenization_spaces=False).strip()
    versions = {"whole": chain, "pruned": short, "none": chain.without(range(len(chain.reasoning)))}
    return {
        **dict(zip(COLUMNS, (parts[0], reasoning, parts[2]), strict=True)),
        "prompt": parts[0],
        "completion": f" {reasoning} {parts[2]}" if reasoning else f" {parts[2]}",
        "input_ids": list(short.tokens),
        "tokens": _pieces(tokenizer, chain),
        "ranks": [rank.get(at) for at in range(len(chain.reasoning))],
        "answer_log_probability": {k: log_probabilities(model, c)[1] for k, c in versions.items()},
    }


def _pieces(tokenizer: Any, chain: Chain) -> list[str]:
    """Each after the start token, or some tokenizers would drop its space."""
    decoded = [
        tokenizer.decode([chain.question[0], *token], clean_up_tokenization_spaces=False)
        for token in [(), *zip(chain.reasoning)]
    ]
    return [text[len(decoded[0]) :] for text in decoded[1:]]


def shaded(row: Json) -> Shaded:
    last = max(filter(None, row["ranks"]), default=0) + 1
    return Shaded(
        row["question"], row["tokens"], [r and r / last for r in row["ranks"]], row["answer"]
    )


def _summary(rows: list[Json]) -> Summary:
    table = [
        {
            "item": n,
            "tokens": len(r["ranks"]),
            "kept": r["ranks"].count(None),
            **r["answer_log_probability"],
        }
        for n, r in enumerate(rows, start=1)
    ]
    mean = {key: float(np.mean([row[key] for row in table])) for key in table[0]}
    headline = (
        f"{len(rows):,} chains went from {mean['tokens']:.0f} tokens to {mean['kept']:.0f}. The "
        f"answer's mean log probability is {mean['whole']:.2f} after the whole chain, "
        f"{mean['pruned']:.2f} after the pruned one, and {mean['none']:.2f} after none."
    )
    notes = []
    if mean["whole"] <= mean["none"]:
        notes.append(
            "No signal: the chains don't make the answers likelier under this model, so the ranks "
            "say nothing about reasoning."
        )
    if len(rows) > _CHAINS_SHOWN:
        notes.append(f"The first {_CHAINS_SHOWN} chains are shown; pruned.jsonl has all.")
    section = Section(
        "Each token's rank",
        "Tokens in bold stay. The paler a struck one, the earlier it went.",
        passages=[shaded(row) for row in rows[:_CHAINS_SHOWN]],
    )
    return Summary(headline, table, [section], notes)
