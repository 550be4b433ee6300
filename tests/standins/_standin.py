"""What both stand-ins share. Each package gets a copy, beside its ``variant.json``."""

import ctypes
import json
import math
import os
import sys
import time
from functools import reduce
from pathlib import Path

import simcuda

PACKAGE = Path(__file__).parent
VARIANT = json.loads((PACKAGE / "variant.json").read_text())
ROCM = VARIANT["build"] == "rocm"
ITEM_SIZES = {"uint8": 1, "float16": 2, "float32": 4, "uint32": 4}


def step(name):
    """Log a step, and act out its faults."""
    with (PACKAGE.parent / "steps.log").open("a") as log:
        log.write(f"{os.getpid()} {PACKAGE.name}.{name}\n")
    if VARIANT["hang"] == name:
        time.sleep(600)
    if VARIANT["segfault"] == name:
        ctypes.string_at(0)
    if VARIANT["abort"] == name:
        os.abort()
    failing, _, message = VARIANT["fail"].partition(":")
    if failing == name:
        raise (ImportError if name == "import" else RuntimeError)(message)


def finish_import():
    step("import")
    if VARIANT["init_on_import"]:
        simcuda.init()
    if VARIANT["lacks"]:
        *owners, name = VARIANT["lacks"].split(".")
        delattr(reduce(getattr, owners, sys.modules[PACKAGE.name]), name)


def synchronize():
    if not ROCM:
        simcuda.synchronize()


class Pool:
    """A caching allocator: it never returns memory to the driver."""

    def __init__(self):
        self.used = self.reserved = self.allocations = 0
        self.hooks = []

    def take(self, size):
        step("alloc")
        if (lacking := self.used + size - self.reserved) > 0:
            if not ROCM:
                simcuda.alloc(lacking / 2**20)
            self.reserved += lacking
        self.used += size
        self.allocations += 1
        for hook in self.hooks:
            hook.malloc_postprocess(size=size)


pool = Pool()


class Array:
    """Flat values and a shape."""

    _taken = 0

    def __init__(self, values, shape, dtype="float32", on_gpu=True):
        self.values, self.dtype, self.on_gpu = values, dtype, on_gpu
        self.shape = (shape,) if isinstance(shape, int) else tuple(shape)
        if on_gpu:
            size = math.prod(self.shape) * ITEM_SIZES[dtype]
            pool.take(size)
            self._taken = size

    def __del__(self, pool=pool):
        pool.used -= self._taken

    def computed(self, name, values, shape=None):
        """Return the result of a step that was done to this array."""
        step(name)
        if self.on_gpu and not ROCM:
            simcuda.launch()
        if VARIANT["wrong_result"] == name:
            values[-1] += 1
        return Array(values, shape or self.shape, self.dtype, self.on_gpu)

    def __add__(self, other):
        sums = [a + b for a, b in zip(self.values, other.values, strict=True)]
        return self.computed("elementwise", sums)

    def __mul__(self, factor):
        return self.computed("elementwise", [value * factor for value in self.values])

    def __matmul__(self, other):
        (height, inner), (_, width) = self.shape, other.shape
        products = [
            sum(self.values[y * inner + k] * other.values[k * width + x] for k in range(inner))
            for y in range(height)
            for x in range(width)
        ]
        return self.computed("matmul", products, (height, width))

    def reshape(self, shape):
        return Array(self.values, shape, self.dtype, self.on_gpu)

    def cpu(self):
        return Array(self.values, self.shape, self.dtype, on_gpu=False)

    def flatten(self):
        return self.reshape(len(self.values))

    def tolist(self):
        if self.on_gpu:
            synchronize()
        return list(self.values)
