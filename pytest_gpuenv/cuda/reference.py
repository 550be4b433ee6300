"""Inputs for the checks, and the right answers, worked out in plain Python.

Every input is a small integer, so every product and partial sum is exact in fp16, TF32 and
fp32 alike. Neither the precision that a library picks nor its order of summation matters.
"""

import math
import random
from collections.abc import Sequence
from itertools import product

from pytest_gpuenv.checks import CheckFailed

SIDE = 32  # Of the matrices. A multiple of 8, as tensor cores prefer.

# A stride of 2 rules out cuDNN's Winograd and FFT algorithms, which are not exact.
STRIDE, PADDING = 2, 1
IMAGE_SHAPE, FILTER_SHAPE, OUTPUT_SHAPE = (2, 8, 8, 8), (8, 8, 3, 3), (2, 8, 4, 4)

# The answers are integers: a value is right if it rounds to its answer.
TOLERANCE = 0.5


def sample(shape: Sequence[int], seed: int) -> list[int]:
    """Return the elements of an array, in row-major order."""
    return random.Random(seed).choices(range(-3, 4), k=math.prod(shape))


def matrix_product(left: Sequence[int], right: Sequence[int]) -> list[int]:
    rows = [left[start : start + SIDE] for start in range(0, SIDE * SIDE, SIDE)]
    columns = [right[start::SIDE] for start in range(SIDE)]
    return [sum(map(int.__mul__, row, column)) for row in rows for column in columns]


def convolution(
    image: Sequence[int], filters: Sequence[int], upstream: Sequence[int]
) -> tuple[list[int], list[int], list[int]]:
    """Return the output and, given its gradient ``upstream``, those of the two inputs."""
    _, channels, height, width = IMAGE_SHAPE
    taps = list(product(*map(range, FILTER_SHAPE[1:])))
    output, image_grad, filter_grad = [0] * len(upstream), [0] * len(image), [0] * len(filters)
    for cell, (item, plane, row, column) in enumerate(product(*map(range, OUTPUT_SHAPE))):
        for tap, (channel, down, across) in enumerate(taps, start=plane * len(taps)):
            y, x = row * STRIDE + down - PADDING, column * STRIDE + across - PADDING
            if 0 <= y < height and 0 <= x < width:
                pixel = ((item * channels + channel) * height + y) * width + x
                output[cell] += image[pixel] * filters[tap]
                image_grad[pixel] += upstream[cell] * filters[tap]
                filter_grad[tap] += upstream[cell] * image[pixel]
    return output, image_grad, filter_grad


def compare(what: str, values: Sequence[float], answers: Sequence[int]) -> None:
    for index, (value, answer) in enumerate(zip(values, answers, strict=True)):
        if not abs(value - answer) < TOLERANCE:  # Written so that NaN fails.
            reason = f"{what} gave {value} at element {index}, where {answer} is right"
            raise CheckFailed(reason, "wrong-result")
