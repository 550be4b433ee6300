"""Takes from an exception the text that may be matched: what was raised, never what was read."""

import re
import subprocess
import traceback

from pytest_gpuenv.frameworks import FRAMEWORKS

_LONGEST = 200_000
# pytest indents the later lines of an assertion's message, but not its own explanation.
_ASSERT_OPERANDS = re.compile(r"(?ms)^assert .*|Regex pattern (did not match|['\"]).*")
_WARNING_LINE = re.compile(r"(?m)^.*\wWarning: .*\n?")
_GPU_QUERY = "|".join(filter(None, (framework.gpu_queries for framework in FRAMEWORKS)))
_GPU_ASSERTION = re.compile(
    rf"(assert |self\.assertTrue\()[\w.]*({_GPU_QUERY})\(\)"
    r"( is True| ?> ?\d+| ?[>=]= ?[1-9]\d*)?\)?\s*([,#].*)?"
)
_COMPARING_MODULES = ("unittest.", "numpy.testing", "_pytest.")


def everything(error: BaseException, handled: bool = True) -> str:
    """Return the messages of the error, of its chain, and of its group's members.

    The chain has the errors that it was raised ``from`` and, with ``handled``, those that were
    only being handled at the time.
    """
    seen: dict[int, BaseException] = {}
    pending: list[BaseException | None] = [error]
    while pending:
        link = pending.pop()
        if link is not None and id(link) not in seen:
            seen[id(link)] = link
            shown = None if link.__suppress_context__ or not handled else link.__context__
            pending += [link.__cause__ or shown, *members(link)]
    return "\n".join(map(message, reversed(seen.values())))


def causes(error: BaseException) -> list[BaseException]:
    """Return the error and those that it was raised ``from``."""
    chain = {id(error): error}
    while (cause := error.__cause__) is not None and id(cause) not in chain:
        chain[id(cause)] = error = cause
    return list(chain.values())


def members(error: BaseException) -> list[BaseException]:
    """Return an exception group's, or what a doctest raised."""
    exc_info = getattr(error, "exc_info", None)
    found = getattr(error, "exceptions", None) or getattr(error, "failures", None)
    found = exc_info[1:2] if isinstance(exc_info, tuple) else found
    if not isinstance(found, list | tuple):
        return []
    return [member for member in found if isinstance(member, BaseException)]


def message(error: BaseException) -> str:
    name = type(error).__name__
    if isinstance(error, subprocess.CalledProcessError | subprocess.TimeoutExpired):
        # Its own message quotes the command, which may be source code.
        return "\n".join(filter(None, streams(error)))
    if isinstance(error, SyntaxError | KeyError | NameError):  # Each quotes the code or its data.
        return name
    try:
        text = str(error)
    except Exception:
        return name
    if isinstance(error, AssertionError):
        text = "" if _raised_by_a_comparison(error) else _ASSERT_OPERANDS.sub("", text)
    if len(text) > 2 * _LONGEST:
        text = f"{text[:_LONGEST]}\n{text[-_LONGEST:]}"
    return f"{name}: {text}"


def streams(error: subprocess.CalledProcessError | subprocess.TimeoutExpired) -> list[str]:
    """Return the ends of the child's stdout and stderr."""
    ends = [(stream or "")[-_LONGEST:] for stream in (error.output, error.stderr)]
    return [end.decode(errors="replace") if isinstance(end, bytes) else str(end) for end in ends]


def asserts_a_gpu(error: BaseException) -> bool:
    """Tell whether the error is that of a line such as ``assert torch.cuda.is_available()``."""
    if not isinstance(error, AssertionError):
        return False
    last = traceback.extract_tb(error.__traceback__, limit=-1)
    return any(_GPU_ASSERTION.fullmatch(frame.line or "") for frame in last)


def without_warnings(text: str) -> str:
    return _WARNING_LINE.sub("", text) if "Warning: " in text else text


def _raised_by_a_comparison(error: BaseException) -> bool:
    """assertEqual and its kin quote their operands, as a rewritten assert does."""
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    module = frame.tb_frame.f_globals.get("__name__", "") if frame else ""
    return str(module).startswith(_COMPARING_MODULES)
