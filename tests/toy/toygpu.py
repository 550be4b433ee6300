"""A framework in miniature, on the simulated driver. TOYGPU_BROKEN makes it add wrongly."""

import os

import simcuda

held = []


def hold(mib):
    simcuda.alloc(mib)
    held.append(mib * 2**20)


def add(left, right):
    simcuda.work()
    return left + right + ("TOYGPU_BROKEN" in os.environ)
