"""`lesion demo`."""

import json

from lesion.cli.dissociate import dissociate
from lesion.cli.map import map as map_skills
from lesion.cli.options import HERE, Out, Where
from lesion.runs.folder import write_new
from lesion.studies.stimuli.demo import agreement_items
from lesion.studies.stimuli.demo_map import map_items

MODEL = "EleutherAI/pythia-70m"


def demo(*, out: Out, map: bool = False, where: Where = HERE) -> None:
    """Dissociate two kinds of agreement in pythia-70m. The items are saved in OUT/inputs.

    Parameters
    ----------
    map
        Draw a map of ten tasks instead.
    """
    files = []
    for name, items in (map_items if map else agreement_items)().items():
        files.append(out / "inputs" / f"{name}.jsonl")
        write_new(files[-1], "".join(f"{json.dumps(item)}\n" for item in items))
    (map_skills if map else dissociate)(MODEL, files, out=out, where=where)
