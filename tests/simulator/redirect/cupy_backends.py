"""Loads CuPy's package of this name, and sends its CUDA runtime's calls to the simulator's.

CuPy links the runtime statically, where preloading does not reach. Its symbol table still says
where each function is, so the first instructions of each become a jump, in this process only.
"""

import ctypes
import mmap
import platform
import struct
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from elftools.elf.elffile import ELFFile

# x86-64. No call passes anything in r11.
MOVE_TO_R11, JUMP_TO_R11 = b"\x49\xbb", b"\x41\xff\xe3"


def redirect(path):
    if platform.machine() != "x86_64":
        raise ImportError("the simulator runs real CuPy only on x86-64")
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        offsets = {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()}
    base = address_of(ctypes.CDLL(path).PyInit_runtime) - offsets["PyInit_runtime"]
    runtime = ctypes.CDLL("libsimruntime.so")
    for name, offset in offsets.items():
        if name.startswith("cuda") and hasattr(runtime, name):
            target = struct.pack("Q", address_of(runtime[name]))
            overwrite(base + offset, MOVE_TO_R11 + target + JUMP_TO_R11)


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def overwrite(address, code):
    within_page = address % mmap.PAGESIZE
    pages = ctypes.c_void_p(address - within_page), ctypes.c_size_t(within_page + len(code))
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    if ctypes.CDLL(None, use_errno=True).mprotect(*pages, access):
        raise OSError(ctypes.get_errno(), "CuPy's code cannot be made writable")
    ctypes.memmove(address, code, len(code))


elsewhere = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
spec = PathFinder.find_spec(__name__, elsewhere)
(library,) = Path(spec.origin).parent.glob("cuda/api/runtime.*.so")
redirect(library)
sys.modules[__name__] = module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
