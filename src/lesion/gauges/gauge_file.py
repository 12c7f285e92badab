"""`lesion gauge`: the sparsity of each item of a file, at each layer."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lesion.errors import LesionError
from lesion.gauges.sparsity import GAUGES
from lesion.gauges.states import FINAL_NORM, encoded, gauged, layer_names
from lesion.models.copies import fingerprint
from lesion.models.hub import load_language_model
from lesion.report.figures import Line, line_panels
from lesion.report.page import Section, Summary, Table
from lesion.report.store import save_items, save_summary
from lesion.runs.folder import claimed, digest, provenance
from lesion.tasks.pair_file import PAIR_HEADERS, to_pair
from lesion.tasks.table import Record, read_records

MAX_ROWS = 5_000_000


def gauge_file(name: str, file: Path, out: Path | None, chat: bool, device: str) -> pd.DataFrame:
    """The mean of each gauge by layer. `out` gets every item's values, and a report."""
    started = time.monotonic()
    records = read_records(file, [["text"], ["prompt"], *PAIR_HEADERS])
    texts = [_text(record) for record in records]
    model, tokenizer = load_language_model(name, device)
    layers, places = layer_names(model), [record.where for record in records]
    if len(texts) * len(layers) > MAX_ROWS:
        raise LesionError(f"{file}: items times layers is over the limit of {MAX_ROWS:,}")
    shown = [_as_a_turn(tokenizer, text) for text in texts] if chat else texts
    sequences = encoded(model, tokenizer, shown, places)
    settings = {"model": name, "file": file.name, "chat": chat}
    with ExitStack() as held:
        if out is not None:
            identity = {"gauge": digest([texts, sequences]), "weights": fingerprint(model)}
            held.enter_context(claimed(out, identity))
        values = gauged(model, sequences, "gauging")
        items = pd.DataFrame(
            {
                "item": np.arange(len(texts)).repeat(len(layers)) + 1,
                "text": [text for text in texts for _ in layers],
                "tokens": np.repeat([len(tokens) - 1 for tokens in sequences], len(layers)),
                "layer": layers * len(texts),
                **{gauge: found.flatten().numpy() for gauge, found in values.items()},
            }
        )
        means = items.groupby("layer", sort=False)[list(GAUGES)].mean()
        if out is not None:
            save_items(out, items)
            about = {"kind": "gauge", "status": "complete", "settings": settings}
            save_summary(out, about, _summary(items, means), provenance(started))
    return means


def _text(record: Record) -> str:
    """Of a pair, its prompt; or without one, its good text."""
    if "text" not in record.cells and record.cells.keys() & {"good", "sentence_good"}:
        pair = to_pair(record)
        return pair.prompt or pair.good
    if not (text := record.text("text" if "text" in record.cells else "prompt")):
        raise LesionError(f"{record.where}: needs a 'text' or a 'prompt' that is not empty")
    return text


def _as_a_turn(tokenizer: Any, text: str) -> str:
    if not tokenizer.chat_template:
        raise LesionError("--chat needs a tokenizer with a chat template")
    turn = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)


def _summary(items: pd.DataFrame, means: pd.DataFrame) -> Summary:
    by_layer, panels = items.groupby("layer", sort=False), {}
    depths = range(1, len(means) + 1)
    for gauge, rises in GAUGES.items():
        low, high = (by_layer[gauge].quantile(share) for share in (0.1, 0.9))
        bands = pd.DataFrame({"mean": means[gauge], "low": low, "high": high}).to_dict("records")
        panels[f"{gauge} ({'higher' if rises else 'lower'} is sparser)"] = [
            Line("each block's output", depths[:-1], bands[:-1]),
            Line("after the final norm", depths[-1:], bands[-1:]),
        ]
    before, after = means["hoyer"].iloc[-2], means["hoyer"][FINAL_NORM]
    headline = (
        f"Over {items['item'].max():,} items, the last token's Hoyer sparsity is {before:.2f} "
        f"before the final norm and {after:.2f} after it. Gaussian noise has 0.21."
    )
    section = Section(
        "Sparsity by layer",
        "Means, with a band that holds the middle 80% of the items. `items.csv` has each item.",
        [line_panels(panels, "layer", "")],
        [Table(["layer", *GAUGES], list(means.itertuples()))],
    )
    notes = []
    if items["tokens"].nunique() > 1:
        notes.append(
            "The items differ in length. Length and the last token both move these gauges, so hold "
            "them equal before comparing items."
        )
    return Summary(headline, means.reset_index().to_dict("records"), [section], notes)
