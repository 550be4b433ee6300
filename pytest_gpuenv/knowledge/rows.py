"""Lays advice out as labelled rows for a terminal."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from pytest_gpuenv.knowledge.advice import Advice
from pytest_gpuenv.text import one_line
from pytest_gpuenv.wrapping import wrapped

_LABEL_WIDTH = 9
_UNBROKEN = ("More", "File")
_NUMBERED = re.compile(r"\d+\. ")
_COMMAND = re.compile(r"[a-z./$@]|[A-Z_]+=")


def advice_rows(advice: Advice, *, limit: int | None = None) -> list[tuple[str, str]]:
    """(label, text) rows, with at most ``limit`` candidates, workarounds and dead ends each.

    A workaround's ``how`` follows its action after a newline.
    """
    rows = [("Note", advice.caveat)] if advice.caveat else []
    if advice.likely:
        rows.append(("Likely", _sentence(advice.likely)))
    elif advice.root_cause and not advice.candidates:
        rows.append(("Cause", advice.root_cause))
    for candidate in advice.candidates[:limit]:
        rows.append(("Could be", f"{_sentence(candidate.summary)} {candidate.tell}".strip()))
    workarounds = advice.workarounds[:limit]
    for number, workaround in enumerate(workarounds, 1):
        text = _qualified(workaround.action, workaround.condition)
        text = f"{number}. {text}" if len(workarounds) > 1 else text
        rows.append(("Try", f"{text}\n{workaround.how}".rstrip()))
    for dead_end in advice.dead_ends[:limit]:
        text = _qualified(dead_end.action, dead_end.condition)
        why = dead_end.why_fails
        rows.append(("Avoid", f"{text.rstrip('.')}: {why}" if why else text))
    related = [
        f"{relation} {', '.join(link.id for link in links)}"
        for relation, links in groupby(advice.related, lambda link: link.relation)
    ]
    if related:
        rows.append(("Related", "; ".join(related)))
    if advice.doc_url:
        rows.append(("Docs", advice.doc_url))
    return [*rows, ("More", advice.show_command)] if advice.show_command else rows


def format_rows(rows: Iterable[tuple[str, str]], width: int = 80) -> str:
    """Each label once for a run of rows, and the texts wrapped in a column beside it."""
    rows = list(rows)
    column = max([_LABEL_WIDTH, *(len(label) + 2 for label, _ in rows)])
    lines, previous = [], None
    for label, text in rows:
        lead = f"{label}:" if label and label != previous else ""
        previous = label
        for line in [text] if label in _UNBROKEN else _wrap_row(text, width - column):
            lines.append(one_line(f"{lead:{column}}{line}".rstrip()))
            lead = ""
    return "\n".join(lines)


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?", "\u3002")) else f"{text}."


def _qualified(text: str, condition: str) -> str:
    return f"({condition}) {text}" if condition else text


def _wrap_row(text: str, width: int) -> Iterator[str]:
    first, *details = map(one_line, text.split("\n"))
    number = _NUMBERED.match(first)
    hang = " " * (number.end() if number else 0)
    yield from wrapped(first, width, hang)
    for detail in filter(None, details):
        # A command that is broken over lines cannot be pasted.
        if _COMMAND.match(detail) and not detail.endswith("."):
            yield f"{hang}  {detail}"
        else:
            yield from wrapped(hang + detail, width, hang)
