"""Compare the margins of templated prompts with those of lm-evaluation-harness.

    pip install "lm-eval[hf]==0.4.13" && python -m benchmarks.harness_templates

Each tool fills the template itself, the harness with Jinja. The items are model-written.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import lm_eval
import numpy as np
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM

from lesion import Choices, score
from lesion.models.hub import ModelSpec

MODEL = "openai-community/gpt2"
TOLERANCE = 1e-3

NAMES = ("Ada", "Ben", "Cleo", "Dev", "Eli", "Fay", "Gus", "Hana", "Ivo", "Jo")
THINGS = ("a kite", "a drum", "an old map", "a {blue} vase", "some crème brûlée")


class Case(NamedTuple):
    name: str
    ours: str
    theirs: str
    choices: str | list[str]
    shots: int = 0


PASSAGE = Case(
    "passage",
    "{passage}\nQ: {question}\nA:",
    "{{passage}}\nQ: {{question}}\nA:",
    "options",
)
LETTERED = Case(
    "lettered",
    "{passage}\n{question}\n{options}\nAnswer:",
    "{{passage}}\n{{question}}\nA. {{options[0]}}\nB. {{options[1]}}\nC. {{options[2]}}\nAnswer:",
    ["A", "B", "C"],
)
CASES = [PASSAGE, LETTERED, PASSAGE._replace(shots=2), LETTERED._replace(shots=2)]


def row(at: int) -> dict[str, Any]:
    own, other, third = (THINGS[(at + step) % len(THINGS)] for step in range(3))
    options = sorted([own, other, third])
    return {
        "passage": f"{NAMES[at]} bought {own}. {NAMES[at - 1]} bought {other}.",
        "question": f"What did {NAMES[at]} buy?",
        "options": options,
        "answer": options.index(own),
    }


def harness_margins(case: Case, solved: list[Any], rows: list[Any], harness: HFLM) -> list[float]:
    tables = {"dev": datasets.Dataset.from_list(solved), "test": datasets.Dataset.from_list(rows)}
    config = {
        "task": "buying",
        "custom_dataset": lambda **_: datasets.DatasetDict(tables),
        "test_split": "test",
        "fewshot_split": "dev",
        "fewshot_config": {"sampler": "first_n"},
        "num_fewshot": case.shots,
        "output_type": "multiple_choice",
        "doc_to_text": case.theirs,
        "doc_to_choice": case.choices,
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}],
    }
    results = lm_eval.evaluate(
        harness, {"buying": ConfigurableTask(config=config)}, bootstrap_iters=0
    )
    margins = []
    for sample in sorted(results["samples"]["buying"], key=lambda sample: sample["doc_id"]):
        scores = [response[0] for response in sample["filtered_resps"]]
        margins.append(scores.pop(sample["doc"]["answer"]) - max(scores))
    return margins


def main() -> None:
    model, tokenizer = ModelSpec(MODEL).load("cpu")
    harness = HFLM(model, tokenizer=tokenizer, batch_size=8)
    every = list(map(row, range(len(NAMES))))
    solved, rows = every[:2], every[2:]
    worst = 0.0
    print("task", "demonstrations", "items", "largest difference", sep="\t")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "solved.json"
        file.write_text(json.dumps(solved))
        for case in CASES:
            shown = file if case.shots else None
            # The harness puts no start token before a prompt of GPT-2's.
            task = Choices(rows, tokenizer, prompt=case.ours, demonstrations=shown, start="none")
            ours = np.array(score(model, task)["margins"])
            difference = np.abs(ours - harness_margins(case, solved, rows, harness)).max()
            print(case.name, case.shots, len(ours), f"{difference:.1e}", sep="\t", flush=True)
            worst = max(worst, difference)
    sys.exit(int(worst > TOLERANCE))


if __name__ == "__main__":
    main()
