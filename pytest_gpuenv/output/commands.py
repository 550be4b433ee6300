"""The commands that an output offers for pasting."""

from pytest_gpuenv.knowledge.files import builtin_files
from pytest_gpuenv.text import printable

_LONGEST = 2000


def whole_command(command: str) -> str:
    """Return a printable command, or nothing if it is too long: half of one could do harm."""
    return printable(command) if len(command) <= _LONGEST else ""


def show_command(cause: str) -> str:
    """Return the command that explains a cause. Only the built-in ones are sure to have one."""
    return f"gpuenv show {cause}" if cause in builtin_files() else ""
