"""The path patterns of ``gpu_paths``."""

import re
from pathlib import Path

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Glob:
    """``*`` stays within a folder and ``**`` does not. A folder stands for all below it.

    ``base`` is the path up to the first part that has a wildcard.
    """

    def __init__(self, pattern: str, root: Path) -> None:
        self.pattern = pattern.replace("\\", "/").removeprefix("./").rstrip("/")
        self.base = root / re.sub(r"[^/]*[*?].*", "", self.pattern)
        self._root = None if Path(self.pattern).is_absolute() else root
        pieces = re.split(r"(\*\*/?|\*|\?)", self.pattern)
        source = "".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces)
        self._regex = re.compile(f"{source}(?:/.*)?")

    def covers(self, path: Path) -> bool:
        if self._root and path.is_relative_to(self._root):
            path = path.relative_to(self._root)
        return self._regex.fullmatch(path.as_posix()) is not None
