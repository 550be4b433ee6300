"""Streams a log past the patterns, and keeps one hit for each record."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pytest_gpuenv.knowledge.index import Haystack, Index
from pytest_gpuenv.knowledge.locate import Found, Locator
from pytest_gpuenv.knowledge.logs import ESCAPED, FOLDED, batches
from pytest_gpuenv.knowledge.patterns import Pattern
from pytest_gpuenv.knowledge.quoted import hide_quoted
from pytest_gpuenv.text import one_line

OVERLAP = 150  # lines shared by two blocks, enough to see that a line is in a quoted function
SHOWN_LENGTH = 200

Vetoes = Callable[[str], Sequence[Pattern]]


@dataclass
class Hit:
    """A record's first line, how many there were, and its most specific pattern's weight."""

    line: str
    line_number: int
    context: str
    count: int = 0
    specificity: int = 0


def scan(chunks: Iterable[str], index: Index, vetoes: Vetoes) -> dict[str, Hit]:
    hits: dict[str, Hit] = {}
    lines: list[str] = []
    done = lines_before = 0
    for batch, is_last in batches(chunks):
        lines += batch
        end = len(lines) if is_last else max(done, len(lines) - OVERLAP)
        shown = hide_quoted(lines)
        locator = Locator(lines, shown)
        for name, finds in _search(Haystack(shown), locator, range(done, end), index, vetoes):
            if name not in hits:
                first = min(found for found, _ in finds)
                number = lines_before + _file_lines(lines[: first.first + 1])
                hits[name] = Hit(one_line(_shorten(first)), number, locator.context(first))
            hits[name].count += len(finds)
            hits[name].specificity = max(hits[name].specificity, finds[0][1])
        if not is_last:
            dropped = max(0, end - OVERLAP)
            lines_before += _file_lines(lines[:dropped])
            lines, done = lines[dropped:], end - dropped
    return hits


def _file_lines(lines: list[str]) -> int:
    """How many lines of the file begin among these."""
    text = "".join(lines)
    return len(lines) - text.count(ESCAPED) - text.count(FOLDED)


def _search(
    haystack: Haystack, locator: Locator, own: range, index: Index, vetoes: Vetoes
) -> Iterable[tuple[str, list[tuple[Found, int]]]]:
    """Each record's hits with their specificity, highest first. A line counts once a record."""
    finds: dict[str, list[tuple[Found, int]]] = {}
    taken: dict[str, set[int]] = {}
    for clue in index.clues(haystack):
        name = clue.record_id
        lines = taken.setdefault(name, set())
        for number in haystack.lines_near(clue, own):
            found = None if number in lines else locator.find(clue, number, vetoes(name))
            if found and lines.isdisjoint(span := range(found.first, found.last + 1)):
                lines.update(span)
                specificity = clue.specificity or found.end - found.start
                finds.setdefault(name, []).append((found, specificity))
    return finds.items()


def _shorten(found: Found) -> str:
    if len(found.text) <= SHOWN_LENGTH:
        return found.text
    start = found.start - 40 if found.end > SHOWN_LENGTH and found.start > 40 else 0
    end = start + SHOWN_LENGTH
    return "..." * (start > 0) + found.text[start:end].strip() + "..." * (end < len(found.text))
