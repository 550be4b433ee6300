"""Describes a failure's exceptions as plain values."""

from __future__ import annotations

import builtins
import re
import subprocess
from dataclasses import dataclass, field
from traceback import walk_tb
from typing import Literal

from pytest_gpuenv.frameworks import FRAMEWORKS
from pytest_gpuenv.triage import messages, source

Kind = Literal["ordinary", "assertion", "verdict", "mistake", "killed"]

# Python raises these for wrong code or data, and no GPU library for a fault of the machine.
_MISTAKES = (ArithmeticError, LookupError, NameError, RecursionError, SyntaxError, TypeError)
_LOST = "whatever was in flight when it cleaned up, of which Python has kept no record"
_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = re.compile(r"During handling of the above exception.*|The above exception was the.*")
_GROUP_MEMBER = re.compile(r"(?m)^ *\+-[-+]* \d+ -+$")
_GROUP_TITLE = re.compile(r"\(\d+ sub-exceptions?\)$")
_COMPLAINT = re.compile(r"(?i)fail|error|wrong|mismatch")
_KILLED = re.compile(r"(?m)^assert -\d+ == 0$")
_LINE_BREAK = re.compile(r"[\r\n]|\\n")
_CLASS_NAME = re.compile(r"(?:\w+\.)*(\w+)(?:: |$)")
_TRAILER = re.compile("|".join(filter(None, (each.error_trailers for each in FRAMEWORKS))))
_QUOTED_SENTENCE = re.compile(r"""(?<!\w)(['"])[^'"\n]* [^'"\n]*\1(?!\w)""")


@dataclass(eq=False)
class Error:
    """One exception, or the ending of some output that an exception quotes.

    ``words`` is the part of ``text`` that says what went wrong. An error with ``parts``, a group
    or a quotation, stands for those. A *verdict* is a test's own judgement, and a *mistake* is of
    a class that means wrong code. They have no words, and nor has a child that was *killed*.
    """

    name: str
    kind: Kind
    text: str
    words: str = ""
    parts: list[Error] = field(default_factory=list)
    cause: Error | None = None
    handled: bool = False


def describe(*raised: BaseException) -> list[Error]:
    """Return the exceptions that ended a test first, then all that they lead to."""
    found = _reachable(raised)
    described = {key: _describe(error) for key, error in found.items()}
    lost = []
    for key, error in found.items():
        others = [other for other in found.values() if other is not error]
        described[key].parts += [described[id(member)] for member in messages.members(error)]
        chain = messages.causes(error)
        if len(chain) > 1 and chain[-1].__cause__ is None:  # A circle has no first cause.
            described[key].cause = described[id(chain[1])]
        # A failed assertion is a test's result, whoever catches it.
        if not isinstance(error, AssertionError) and key not in map(id, raised):
            described[key].handled = source.was_handled(error, others)
        if source.may_have_lost_its_context(error, others):
            lost = [Error("a lost error", "ordinary", _LOST)]
    return [*described.values(), *lost]


def _reachable(raised: tuple[BaseException, ...]) -> dict[int, BaseException]:
    """``from None`` hides a context from the reader, but a bug may be in flight behind it."""
    found: dict[int, BaseException] = {}
    pending = list(raised)
    for error in pending:
        if id(error) not in found:
            found[id(error)] = error
            earlier = (error.__cause__, error.__context__)
            pending += [*messages.members(error), *(each for each in earlier if each is not None)]
    return found


def _describe(error: BaseException) -> Error:
    name, kind, text = type(error).__name__, _kind(error), messages.message(error)
    if kind in ("verdict", "mistake"):
        return Error(name, kind, text)
    if isinstance(error, subprocess.CalledProcessError | subprocess.TimeoutExpired):
        if getattr(error, "returncode", -1) < 0:
            return Error(name, "killed", text)
        out, err = messages.streams(error)
        # Only a traceback shows that stderr had the last word.
        complains = any(map(_COMPLAINT.search, _lines(out)[-1:]))
        outputs = [err] if _TRACEBACK in err and not complains else [err, out]
        return Error(name, kind, text, parts=[end for each in outputs for end in _endings(each)])
    if kind == "assertion" and _KILLED.search(str(error)):  # pytest shows the child's status.
        return Error(name, "killed", text)
    if kind == "assertion" or _TRACEBACK in text:
        return Error(name, kind, text, parts=_endings(text, name))
    lines = _lines(_QUOTED_SENTENCE.sub("", text) if isinstance(error, ValueError) else text)
    # A library explains itself after its first line, and a quoted log ends in its last.
    return Error(name, kind, text, "\n".join(dict.fromkeys(lines[:1] + lines[-1:])))


def _kind(error: BaseException) -> Kind:
    if any(kind.__name__ == "OutcomeException" for kind in type(error).__mro__):  # pytest.fail
        return "verdict"
    if isinstance(error, AssertionError):
        return "verdict" if _is_verdict(error) else "assertion"
    # A build without CUDA lacks attributes, and then it is the interpreter that says so.
    hand_written = isinstance(error, AttributeError) and error.name is None
    return "mistake" if hand_written or isinstance(error, _MISTAKES) else "ordinary"


def _is_verdict(error: AssertionError) -> bool:
    """Tell an assertion that judges values or another error from one that reports a fault."""
    # pytest-check makes one as the report is made, of its soft failures and the real error.
    frames = (frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__))
    if next(frames, "") == "pytest_runtest_makereport" or error.__cause__ is not None:
        return True
    text, earlier = messages.message(error), list(_reachable((error,)).values())[1:]
    said = (messages.message(each).partition(": ")[2].partition("\n")[0] for each in earlier)
    return any(line and line in text for line in said) or source.compares_values(error)


def _endings(output: str, quoted_by: str = "the child's output") -> list[Error]:
    """Return the last line, and that of each error which was in flight before it."""
    endings = []
    sections = [each for part in _CHAINED.split(output) for each in _GROUP_MEMBER.split(part)]
    for section in reversed(sections):
        for line in (each.lstrip("| ") for each in _lines(section)[-1:]):
            if len(sections) > 1 and _GROUP_TITLE.search(line):
                continue
            named = _CLASS_NAME.match(line)
            kind = getattr(builtins, named[1], None) if named else None
            is_mistake = isinstance(kind, type) and issubclass(kind, _MISTAKES)
            name = f"the end of {quoted_by}"
            words = "" if is_mistake else line
            endings.append(Error(name, "ordinary" if words else "mistake", line, words))
    return endings


def _lines(text: str) -> list[str]:
    lines = map(str.strip, _LINE_BREAK.split(messages.without_warnings(text)))
    return [line for line in lines if any(map(str.isalnum, line)) and not _TRAILER.match(line)]
