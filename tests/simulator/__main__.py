"""Run a module with real torch on a simulated GPU: python -m tests.simulator MODULE [ARG...]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.simulator import Simulator, build


def main(arguments):
    if not arguments:
        return __doc__
    with tempfile.TemporaryDirectory(prefix="simulator-") as name:
        folder = Path(name)
        simulator = Simulator(build(folder / "libraries"), folder / "machine")
        # Results from this machine are of no use to the user's cache.
        env = {**os.environ, **simulator.torch_env(), "XDG_CACHE_HOME": str(folder / "cache")}
        return subprocess.run([sys.executable, "-m", *arguments], env=env).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
