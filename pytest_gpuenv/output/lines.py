"""Lines for a terminal: wrapped, printable, and toned for the caller to colour."""

from __future__ import annotations

import re
from typing import NamedTuple

from pytest_gpuenv.output.summary import Tone
from pytest_gpuenv.text import printable

# textwrap knows only spaces; these are the spaces at which a line must not break.
_WORD = re.compile(
    r"""(?:
        `[^`]{1,200}`                                      # a quoted command
      | [/\\][^/\\\s]+(?:\ [^/\\\s]+){1,3}(?=[/\\])        # a folder, as in \Program Files\
      | ::[^\s\[]{1,200}\[[^\]]{1,200}\]                   # a node id's parameters
      | gpuenv\ show\ (?=\S)
      | (?<=\d)\ (?=[KMGT]iB|x?failed|skipped)
      | \S
    )+""",
    re.VERBOSE,
)


class Line(NamedTuple):
    text: str
    tone: Tone = "plain"


def line(text: str, tone: Tone = "plain") -> Line:
    """Return one line, however long."""
    return Line(printable(text).rstrip(" "), tone)


def wrap(label: str, text: str, width: int, tone: Tone = "plain") -> list[Line]:
    """Return ``text`` after ``label``, with later lines indented to match."""
    label = printable(label)
    rows: list[str] = []
    for word in _WORD.findall(printable(text)):
        if rows and len(label) + len(rows[-1]) + 1 + len(word) <= width:
            rows[-1] += f" {word}"
        else:
            rows.append(word)
    first, *rest = rows or [""]
    return [line(label + first, tone), *(line(" " * len(label) + row, tone) for row in rest)]
