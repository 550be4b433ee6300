"""Starts a child that cannot outlive its supervisor, and ends it with all that it started."""

import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from pytest_gpuenv.probe.protocol import POLL_SECONDS

# macOS has fork, but its system libraries are not safe to use after one.
CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"

_PR_SET_PDEATHSIG = 1
_KILL_SECONDS = 1.0


class Child:
    """A process in a group of its own, whose stderr goes to a file."""

    def __init__(self, pid: int, poll: Callable[[], int | None]) -> None:
        self.started = time.monotonic()
        self._pid = pid
        self._poll = poll
        self._exit_code: int | None = None

    def exit_code(self) -> int | None:
        """Return None while it runs, and a negative number if a signal ended it."""
        if self._exit_code is None:
            self._exit_code = self._poll()
        return self._exit_code

    def end(self) -> None:
        """Kill the group. A process stuck inside the kernel's driver is abandoned."""
        if sys.platform == "win32":
            import psutil

            with suppress(psutil.Error):
                process = psutil.Process(self._pid)
                for member in [*process.children(recursive=True), process]:
                    member.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
        deadline = time.monotonic() + _KILL_SECONDS
        while self.exit_code() is None and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)


def fork(work: Callable[[], None], stderr: Path) -> Child:
    parent = os.getpid()
    with stderr.open("ab") as file:
        pid = os.fork()
        if pid == 0:
            code = 1
            try:
                os.setpgid(0, 0)
                os.dup2(file.fileno(), 2)
                tie_to_parent(parent)
                work()
                code = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(code)
    # Both sides set the group, so that it exists before either can signal it.
    with suppress(OSError):
        os.setpgid(pid, pid)

    def poll() -> int | None:
        ended, status = os.waitpid(pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None

    return Child(pid, poll)


def tie_to_parent(parent: int) -> None:
    """Have the kernel kill this process when its parent dies, where the kernel can."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)


def take_stdout() -> FileIO:
    """Keep stdout from every child.

    It may be a CI job's log, which a check must not write to, nor hold open if it hangs.
    """
    output = FileIO(os.dup(1), "w")
    with FileIO(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=output.close)
    return output


def forbid_core_dumps() -> None:
    """A probe's crash is a result. It must not leave gigabytes in the user's folder."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def is_running(pid: int) -> bool:
    if sys.platform == "win32":
        import psutil

        return psutil.pid_exists(pid)
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def describe_exit(exit_code: int) -> str:
    """Return "SIGSEGV" for -11, and "exit code 3" for 3."""
    with suppress(ValueError):
        return signal.Signals(-exit_code).name
    # On Windows a crash is a large NTSTATUS, which people know in hexadecimal.
    return f"exit code {exit_code:#x}" if exit_code > 255 else f"exit code {exit_code}"
