"""The one rule by which a failure is excused, as docs/excuses.md states it."""

from collections.abc import Callable, Sequence

from pytest_gpuenv.text import clip
from pytest_gpuenv.triage.errors import Error

_REFUSALS = {
    "ordinary": "its {name} is not the measured fault",
    "assertion": "its {name} is not the measured fault",
    "verdict": "it ended in the test's own verdict, whatever that quotes",
    "mistake": "{name} is never the machine's fault, whatever it quotes",
    "killed": "the child process was killed or hung, whatever it had printed",
}


def unexcused(errors: Sequence[Error], is_fault: Callable[[str], bool]) -> Error | None:
    """Return an open error that is not the measured fault. With none, the failure is excused."""
    return unexplained(errors, lambda error: bool(error.words) and is_fault(error.words))


def unexplained(errors: Sequence[Error], is_explained: Callable[[Error], bool]) -> Error | None:
    """Return an open error that is not explained, by itself, by its parts or by its cause."""
    open_errors = [error for error in errors if not error.handled]
    for error in open_errors:
        if is_explained(error):
            continue
        wrapped = [error.cause] if error.cause and error.kind == "ordinary" else []
        if not (stands_for := error.parts or wrapped):
            return error
        open_errors += [each for each in stands_for if each not in open_errors]
    return None


def refusal(error: Error, errors: Sequence[Error]) -> str:
    """Say why this error, one of ``errors`` or a part of one, keeps the failure red."""
    said = error.words.partition("\n")[0] or error.text.partition("\n")[0].rstrip(": ")
    if error not in errors:
        return f"{error.name} is not the measured fault: {clip(said, 100)}"
    if error is not errors[0]:
        return f"the test also failed with {clip(said, 100)}"
    return _REFUSALS[error.kind].format(name=error.name)
