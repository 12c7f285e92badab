"""Put a prompt and its answer together: with a join, or in a chat template."""

from typing import Any

from jinja2 import TemplateError

from lesion.errors import LesionError
from lesion.tasks.items import Item
from lesion.tasks.joins import BLANK, Parts, placed
from lesion.tasks.options import ItemOptions

_ANY_REPLY = "Reply"


class Prompter:
    """Gives the text of each option of an item, in the way that `options` ask for."""

    def __init__(self, tokenizer: Any, options: ItemOptions) -> None:
        self._tokenizer, self._options = tokenizer, options
        if options.chat:
            self._join = self._own_join() if options.join is None else options.join

    def __call__(self, item: Item) -> list[Parts]:
        options = zip(item.prompts, item.answers, strict=True)
        if not self._options.chat:
            if any(len(BLANK.findall(prompt)) > 1 for prompt in item.prompts):
                raise LesionError(f"{item.where}: the prompt has several blanks for its one answer")
            return [placed(prompt, answer, self._options.join) for prompt, answer in options]
        if not item.prompt:
            raise LesionError(f"{item.where}: --chat needs a prompt, to be the user's turn")
        turns = {prompt: self._chat(prompt.strip()) for prompt in set(item.prompts)}
        verbatim = self._options.join == ""
        return [Parts(turns[p], self._join + (a if verbatim else a.strip())) for p, a in options]

    def _own_join(self) -> str:
        """The space, if any, that the template puts between its cue and the model's reply."""
        cue, whole = self._chat("Ask"), self._chat("Ask", _ANY_REPLY)
        gap = whole.removeprefix(cue).partition(_ANY_REPLY)[0]
        return gap if gap.isspace() else ""

    def _chat(self, prompt: str, reply: str | None = None) -> str:
        name = getattr(self._tokenizer, "name_or_path", "") or "this model"
        if not getattr(self._tokenizer, "chat_template", None):
            raise LesionError(f"--chat needs a chat template, and the tokenizer of {name} has none")
        system = self._options.system
        roles = {"system": system, "user": prompt, "assistant": reply}
        turns = [
            {"role": role, "content": text} for role, text in roles.items() if text is not None
        ]
        try:
            text = self._tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=reply is None
            )
        except TemplateError as error:
            raise LesionError(f"the chat template of {name} refuses the turns: {error}") from error
        if system is not None and system.strip() not in text:
            raise LesionError(f"the chat template of {name} leaves out a system prompt")
        return text
