"""How two requests, or two replies, differ, as lines that a person can read."""

import difflib
import json
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from retinue.core.events import Item
from retinue.core.prompts import ModelSpec, StoredPrompt
from retinue.engines.reuse.meaning import Scrub, Words, models_of, setting_of

MOST_LINES = 60
WIDTH = 100
COMPARED_LINES = 2000
"""From the first that differs. Comparing more would take time and show no more."""


def request_lines(
    prompt: StoredPrompt,
    models: Sequence[ModelSpec],
    items: Sequence[Item],
    is_id: Callable[[str], bool],
    scrub: Scrub | None,
) -> list[str]:
    words, setting = Words(is_id, scrub), setting_of(prompt)
    said = list(item_lines(items, words))
    lines = [f"model: {model}" for model in models_of(models, scrub)]
    lines += _block("system", words(prompt.system))
    for name, description, parameters in setting.pop("tools"):
        schema = json.dumps(parameters, ensure_ascii=False, sort_keys=True)
        lines += _block(f"tool {name}", words(f"{description}\n{schema}"))
    lines += [words(f"{name}: {json.dumps(v, sort_keys=True)}") for name, v in setting.items()]
    return lines + said


def item_lines(items: Sequence[Item], words: Words) -> Iterator[str]:
    for role, text, parts in words.of_items(items):
        yield from _block(role, text)
        for name, value in parts:
            yield from _block(f"  {'calls' if role == 'assistant' else 'attached'} {name}", value)


def diff(before: Sequence[str], after: Sequence[str], names: tuple[str, str]) -> str:
    same = next((n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), None)
    start = max(0, (min(len(before), len(after)) if same is None else same) - 3)
    a, b = (_wrapped(lines[start : start + COMPARED_LINES]) for lines in (before, after))
    changes = difflib.unified_diff(a, b, *names, lineterm="")
    lines = ["..." if line.startswith("@@") else line for line in changes]
    more = [f"({len(lines) - MOST_LINES:,} more lines)"] if len(lines) > MOST_LINES else []
    return "\n".join(lines[:MOST_LINES] + more)


def _block(heading: str, text: str) -> list[str]:
    for_people = text.replace("\0session ", "<session ").replace("\0", ">")
    return [f"{heading}:", *(f"    {line}" for line in for_people.split("\n") if text)]


def _wrapped(lines: Iterable[str]) -> list[str]:
    """So that a changed word stands out in a paragraph."""
    wrapper = textwrap.TextWrapper(
        WIDTH, subsequent_indent="      ", drop_whitespace=False, replace_whitespace=False
    )
    return [
        part for line in lines for part in (wrapper.wrap(line) if len(line) > WIDTH else [line])
    ]
