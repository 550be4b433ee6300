"""Users' text in GitHub's Markdown.

GitHub finds mentions, issue numbers, emoji codes and maths after it has parsed the Markdown,
so a backslash does not stop them. A code span does.
"""

import re

from pytest_gpuenv.text import printable

_ORDINARY = re.compile(r"[^\W_]+(?:[-'][^\W_]+)*|\d+(?:[.,]\d+)+[a-z]?")
# Ordinary to look at, but GitHub links an issue, a site or a commit.
_REFERENCE = re.compile(r"\b(?:GH-\d|www\b|[0-9a-f]{7,40}\b)", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"\d+[.)]")


def code(text: str) -> str:
    """Return ``text`` as one code span."""
    return _span(printable(text))


def _span(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if text.strip(" `") != text else ""
    return f"{fence}{pad}{text}{pad}{fence}" if text.strip() else ""


def prose(text: str) -> str:
    """Return ``text`` with all but its ordinary words in code spans."""
    words = printable(text).split()
    first = [_span(words.pop(0))] if words and _LIST_NUMBER.fullmatch(words[0]) else []
    return " ".join(first + [_word(word) for word in words])


def _word(word: str) -> str:
    core = word.lstrip("(").rstrip(".,;:)")
    if not core or (_ORDINARY.fullmatch(core) and not _REFERENCE.search(core)):
        return word if core or word == "..." else _span(word)
    before, _, after = word.partition(core)
    if "(" in core and after.startswith(")"):
        core, after = f"{core})", after[1:]
    return f"{before}{_span(core)}{after}"


def row(*cells: str) -> str:
    """Return a table row. A pipe would end its cell even inside a code span."""
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"
