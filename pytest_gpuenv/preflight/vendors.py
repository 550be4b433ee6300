"""Notices a GPU that is not NVIDIA's, on which a bare ``gpu`` mark may be meant to run."""

import platform
from contextlib import suppress
from pathlib import Path

_INTEL = "0x8086"


def has_other_gpu(root: Path) -> bool:
    if platform.system() == "Darwin":
        return platform.machine() == "arm64"
    if (root / "dev/kfd").exists():  # AMD's compute driver
        return True
    # A server's management chip is a display too, but it has no render node.
    for vendor in root.glob("sys/class/drm/renderD*/device/vendor"):
        with suppress(OSError):
            if vendor.read_text().strip() == _INTEL and (root / "dev/dri").exists():
                return True
    return False
