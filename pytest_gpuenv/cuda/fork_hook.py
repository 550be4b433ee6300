"""Calls a listener before each fork, and can let go of it.

Python keeps a fork's callback for good, with its module's globals. Were pytest within their reach,
the exit would take one more garbage collection of the whole session. So this module stands alone.
"""

import os
from collections.abc import Callable


class ForkHook:
    def __init__(self, listener: Callable[[], None]) -> None:
        self._listener: Callable[[], None] | None = listener
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._call)

    def close(self) -> None:
        self._listener = None

    def _call(self) -> None:
        if self._listener:
            self._listener()
