"""Turns a log, however it was saved, into short lines without colours or prefixes."""

import re
from collections.abc import Iterable, Iterator
from typing import IO

import webencodings

CHUNK = 1 << 20
LINE_LIMIT = 1000

# A line's first characters may say where it came from.
PYTEST_ERROR = "\x01"  # it had pytest's "E   "
ESCAPED = "\x02"  # it followed a literal \n or a bare CR, on the same line of the file
FOLDED = "\x03"  # it is the next piece of a very long line
MARKS = PYTEST_ERROR + ESCAPED + FOLDED

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_PREFIXES = "|".join(
    [
        rf"\[?(?:\d{{4}}-\d\d-\d\d[T ])?{_TIME}(?:Z(?: \d\d[OE]\+?)?|[+-]\d\d:?\d\d)?\]?:? ?",
        r"\[(?:rank|default|gw)\d+\]:? ?",
        r"\[\d+,\d+\]<std(?:out|err)>: ?",  # mpirun
        r"\([^()\n]{0,60}pid=\d+[^()\n]{0,40}\) ?",  # Ray, vLLM
        r"(?:ERROR|WARNING|INFO) \d\d-\d\d [\d:]{8} [^\s\]]{1,80}\] ?",  # vLLM
        r"[IWEF]\d{3,4} [\d:.]{8,18} +\d+ [^\s\]]{1,120}\] ?",  # glog
        r"\d{1,4}: ",  # srun, ctest
        r"#\d+ \d+\.\d+ ",  # docker build
        r"##\[\w+\]",
        r"> (?!  (?!File ))",  # a Markdown quote, as opposed to pytest's failing line
        r" {0,12}\| ",  # exception groups
    ]
)
_PREFIX = re.compile(rf"\n(?:{_PREFIXES}){{1,6}}")
_INNER_PREFIX = rf"([\x01\x02]) {{0,12}}(?:{_PREFIXES}){{1,6}}"
_MAY_HAVE_INNER_PREFIX = re.compile(r"\n[\x01\x02]+ {0,12}[\[(\d|]")
# "job<TAB>step<TAB>" from `gh run view --log`, and "service-1  | " from Compose.
_JOB = re.compile(r"\n[^\t\n]{1,120}\t[^\t\n]{1,120}\t(?=\d{4}-)")
_SERVICE = re.compile(r"\n[\w.-]{1,60}\d {1,30}\| ")
_PYTEST_ERROR = re.compile(r"\n {0,8}E(?: {3}|(?=\n))")
_COLOUR = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]_][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)")
_SPELLED_ESCAPE = re.compile(r"\\(?:x1b|u001b|033)(?=\[)", re.IGNORECASE)
# Not the separator in Windows paths such as \nvidia\cudnn, \nvcuda.dll or \native\cuda.
_SPELLED_NEWLINE = re.compile(r"\\(?:r\\{1,2})?n(?!v[a-z]|[a-z][\w-]{0,40}(?:\\[^n]|\.dll))")
_REPLACED = {
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u201c\u201d", '"'),
    "\xa0": " ",
    "\u241b": "\x1b",
    "\ufffd[": "\x1b[",
    # Without its NULs, unmarked UTF-16 is readable too.
    **dict.fromkeys(f"\0{MARKS}\ufeff\ufffd\u200b", ""),
}


def indent(line: str) -> int:
    line = line.lstrip(MARKS)
    return len(line) - len(line.lstrip())


def read_chunks(source: str | IO[bytes]) -> Iterator[str]:
    if isinstance(source, str):
        return (source[start : start + CHUNK] for start in range(0, len(source), CHUNK))
    # It heeds a byte-order mark, such as that of the UTF-16 to which PowerShell redirects.
    chunks: Iterator[str]
    chunks, _ = webencodings.iter_decode(iter(lambda: source.read(CHUNK), b""), "utf-8")
    return chunks


def batches(chunks: Iterable[str]) -> Iterator[tuple[list[str], bool]]:
    """Clean lines, about a chunk at a time, and whether they are the last."""
    held, mid_line = "", False
    for chunk in _with_line_feeds(chunks):
        if len(held) >= CHUNK // 2:
            end = held.rfind("\n")
            cut = end if end >= 0 else len(held) - 1
            yield _lines(held[: cut + (end < 0)], mid_line), False
            held, mid_line = held[cut + 1 :], end < 0
        held += chunk
    yield _lines(held, mid_line), True


def _with_line_feeds(chunks: Iterable[str]) -> Iterator[str]:
    """A bare CR redraws a progress bar, except in a log that has no other line end."""
    has_feeds = False
    for chunk in chunks:
        has_feeds = has_feeds or "\n" in chunk
        yield chunk if has_feeds else chunk.replace("\r", "\n")


def _lines(text: str, mid_line: bool) -> list[str]:
    lines = _clean(text).split("\n")[1:]
    if mid_line:
        lines[0] = FOLDED + lines[0].lstrip(MARKS)
    if max(map(len, lines)) > LINE_LIMIT:
        return [piece for line in lines for piece in _fold(line)]
    return lines


def _clean(text: str) -> str:
    """The text after a newline, so that every line starts with one, which is quick to find."""
    text = f"\n{text}"
    for old, new in _REPLACED.items():
        text = text.replace(old, new)
    # Most logs need few of these passes, which together would cost a fifth of the speed.
    if "\\" in text:
        text = _SPELLED_ESCAPE.sub("\x1b", text)
    text = _COLOUR.sub("", text)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r\n", "\n").rstrip("\r")
        text = text.replace("\r", f"\n{ESCAPED}")
    if "\t" in text:
        text = _JOB.sub("\n", text)
    if " | " in text:
        text = _SERVICE.sub("\n", text)
    text = _PYTEST_ERROR.sub(f"\n{PYTEST_ERROR}", _PREFIX.sub("\n", text))
    if "\\" in text:
        text = _SPELLED_NEWLINE.sub(f"\n{ESCAPED}", text).replace('\\"', '"').replace("\\'", "'")
    text = text.replace(f"{ESCAPED}E   ", ESCAPED + PYTEST_ERROR)
    if _MAY_HAVE_INNER_PREFIX.search(text):
        text = re.sub(_INNER_PREFIX, r"\1", text)
    return text


def _fold(line: str) -> Iterator[str]:
    start, mark = 0, ""
    while len(line) - start > LINE_LIMIT:
        end = line.rfind(" ", start + LINE_LIMIT // 2, start + LINE_LIMIT) + 1
        end = end or start + LINE_LIMIT
        yield mark + line[start:end]
        start, mark = end, FOLDED
    yield mark + line[start:]
