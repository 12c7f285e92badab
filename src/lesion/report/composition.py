"""The report of a composition."""

from lesion.report.page import Page
from lesion.results.composition import Composition


def page(found: Composition) -> Page:
    return Page(f"lesion: {found.model.name}", "composition", found.sentence, found.cautions)


def as_text(found: Composition) -> str:
    return "\n".join([found.sentence, *(part.sentence for part in found.parts.values())])
