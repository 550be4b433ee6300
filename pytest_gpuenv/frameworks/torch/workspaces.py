"""Finds cuBLAS's workspaces, which torch counts as allocated from the first matrix product on.

They must never be cleared: a captured graph holds their addresses, and its replay would fault.
"""

import gc
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_KIB, _MIB = 1 << 10, 1 << 20
# torch's defaults: cuBLAS before Hopper and from it on, cuBLASLt, and their two kin on ROCm.
_USUAL_SIZES = {8 * _MIB + 128 * _KIB, 32 * _MIB, _MIB, 128 * _MIB, 76 * _MIB}


class Workspaces:
    """A workspace is a block of just such a size that no tensor owns."""

    def __init__(self) -> None:
        self._allocated = 0
        self._blocks: dict[int, int] = {}

    def bytes(self, allocated: int) -> int:
        """``allocated`` is torch's total. The blocks are listed only when that has changed."""
        if allocated != self._allocated:
            self._allocated = allocated
            # Only torch's native allocator can list its blocks.
            with suppress(AttributeError, RuntimeError):
                self._find(sys.modules["torch"])
        return sum(self._blocks.values())

    def _find(self, torch: Any) -> None:
        sizes = workspace_sizes(os.environ)
        blocks = {
            block["address"]: block["size"]
            for segment in torch.cuda.memory_snapshot()
            for block in segment["blocks"]
            if block["state"] == "active_allocated" and block["requested_size"] in sizes
        }
        tensors = _addresses_of_tensors(torch) if blocks.keys() - self._blocks else set()
        self._blocks = {address: size for address, size in blocks.items() if address not in tensors}


def workspace_sizes(environ: Mapping[str, str]) -> set[int]:
    pieces = re.findall(r":(\d+):(\d+)", environ.get("CUBLAS_WORKSPACE_CONFIG", ""))
    chosen = sum(int(size) * int(count) for size, count in pieces)
    for_lt = re.findall(r"^\d+", environ.get("CUBLASLT_WORKSPACE_SIZE", ""))
    return _USUAL_SIZES | {int(size) * _KIB for size in (chosen, *for_lt)}


def _addresses_of_tensors(torch: Any) -> set[int]:
    addresses = set()
    # A subclass may have no memory of its own, and run anything when it is asked.
    kinds = (torch.Tensor, torch.nn.Parameter)
    for tensor in (each for each in gc.get_objects() if type(each) in kinds):
        with suppress(RuntimeError):  # A sparse tensor has no storage.
            addresses.add(tensor.untyped_storage().data_ptr())
            if tensor.is_leaf and tensor.grad is not None:
                addresses.add(tensor.grad.untyped_storage().data_ptr())
    return addresses
