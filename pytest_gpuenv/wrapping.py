"""Breaks text into lines. textwrap would split commands and paths, and never split Chinese."""

import re
from collections.abc import Iterator
from unicodedata import east_asian_width

_WHOLE = r"""
    `[^`]{1,200}`                                    # a quoted command
  | [/\\][^/\\\s]+(?:\ [^/\\\s]+){1,3}(?=[/\\])      # a folder such as Program Files
  | ::[^\s\[]{1,200}(?:\[[^\]]{1,200}\])?            # a node id, with its parameters
  | [/\\]\w{1,20}(?=[/\\]|\.[a-z])                   # a name in a path, in any script
  | gpuenv\ show\ (?=\S)
  | (?<=\d)\ (?=[KMGT]iB|x?failed|skipped)
"""
_CLOSING = "\u3001\u3002\uff01\uff09\uff0c\uff1a\uff1b\uff1f"
# Chinese may break after any character.
_WORD = rf"(?x)\ *(?:[\u3000-\u9fff]|(?:{_WHOLE}|[^\ \u3000-\u9fff])+)[{_CLOSING}]{{0,2}}"


def wrapped(text: str, width: int, hang: str = "") -> Iterator[str]:
    """Yield at least one line. Those after the first start with ``hang``."""
    line = ""
    for word in re.findall(_WORD, text):
        if line and _columns(line + word) > width:
            yield line
            line = hang + word.lstrip()
        else:
            line += word
    yield line


def _columns(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
