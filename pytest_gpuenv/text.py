"""Small pieces of wording, and the way to show users' text safely."""

import re
from collections.abc import Iterable, Sequence

_SUSPECT = re.compile("[^ -~]")
_ODD_SPACE = re.compile(r"[^\S ]+ *")
# Python calls these marks printable, but they have no width and can hide a command's prefix.
_INVISIBLE_MARK = re.compile("[\u034f\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# GitHub obeys "::" at the start of a line and "##[" anywhere in it; Azure and TeamCity
# have their own words between "##" and "[".
_COMMAND = re.compile(r"^ *::|##(?:vso|teamcity)?\[", re.IGNORECASE)


def printable(text: str) -> str:
    """Return ``text`` as one line that a terminal or a CI runner can only display.

    Whatever either might obey is shown as a Python escape. Applying it twice changes nothing.
    """
    visible = _SUSPECT.sub(_show_character, text)
    return _COMMAND.sub(lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):02x}", visible)


def one_line(text: str) -> str:
    """Return printable prose, in which a line break or a tab is only a space."""
    return printable(_ODD_SPACE.sub(" ", text))


def _show_character(match: re.Match[str]) -> str:
    character = match[0]
    if character.isprintable() and not _INVISIBLE_MARK.match(character):
        return character
    return character.encode("unicode_escape").decode("ascii")


def clip(text: str, limit: int) -> str:
    """Return printable ``text``, cut after the word that reaches ``limit`` characters.

    A path is thus kept whole, unless it runs on for another 300 characters.
    """
    most = limit + 300
    shown = printable(text[: most + 1])
    end = shown.find(" ", limit, most)
    if end < 0:
        return shown if len(shown) <= most else f"{shown[:most]}..."
    return f"{shown[:end]} ..."


def count(number: int, noun: str) -> str:
    """Return ``1 test`` or ``1,200 tests``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], limit: int = 3) -> str:
    """Join words as a sentence would: "a, b and 4 more"."""
    words = list(dict.fromkeys(map(str, items)))
    if len(words) > limit + 1:
        words[limit:] = [f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def some(names: Sequence[str], most: int = 3) -> str:
    """The same as ``listing``, for names that are users' text."""
    return listing((clip(name, 60) for name in names), most)


def size(bytes: int) -> str:
    """Return an amount of memory as ``212 MiB`` or ``11.0 GiB``."""
    for power, unit in enumerate(("B", "KiB", "MiB")):
        if abs(amount := round(bytes / 1024**power)) < 1024:
            return f"{amount} {unit}"
    return f"{bytes / 1024**3:.1f} GiB"
