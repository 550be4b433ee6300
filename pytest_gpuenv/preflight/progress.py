"""Says what a slow run is waiting for."""

from collections.abc import Callable

_REMINDER_SECONDS = 30


class Announcer:
    """Writes a line when a check has taken ``after`` seconds, and then every half minute."""

    def __init__(self, write: Callable[[str], None], timeout: float, after: float) -> None:
        self._write = write
        self._timeout = timeout
        self._after = min(after, timeout / 2)
        self._last: tuple[str, int] | None = None

    def __call__(self, check_id: str, seconds: float) -> None:
        moment = (check_id, int(seconds // _REMINDER_SECONDS))
        if seconds >= self._after and moment != self._last:
            self._last = moment
            self._write(
                f"gpuenv: waiting for the {check_id} check ({seconds:.0f} s of {self._timeout:g} s)"
            )
