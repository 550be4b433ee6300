"""Tells in microseconds whether this process has children. Listing them takes milliseconds."""

import os
import sys

if sys.platform == "linux":
    import resource

    def has_children() -> bool:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # It reaps none.
        except ChildProcessError:
            return False
        return True

    def ended_children() -> object:
        """Return a value that changes whenever a child has ended and been waited for."""
        return resource.getrusage(resource.RUSAGE_CHILDREN)

else:

    def has_children() -> bool:
        """There is no cheap way to ask, so it may."""
        return True

    def ended_children() -> object:
        return None
