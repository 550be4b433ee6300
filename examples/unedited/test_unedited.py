"""pytest --gpu-preflight examples/unedited

It needs torch. It knows nothing of the plugin, and guards its GPU tests in the usual ways.
"""

import unittest

import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def doubled(device):
    ones = torch.ones(2, device=device)
    return (ones + ones).tolist()


def test_on_the_cpu():
    assert doubled("cpu") == [2, 2]


@needs_cuda
def test_on_the_gpu():
    assert doubled("cuda") == [2, 2]


class TestDevices(unittest.TestCase):
    @unittest.skipUnless(torch.cuda.device_count() >= 1, "needs a GPU")
    def test_first(self):
        assert doubled("cuda:0") == [2, 2]

    @unittest.skipUnless(torch.cuda.device_count() >= 2, "needs two GPUs")
    def test_second(self):
        assert doubled("cuda:1") == [2, 2]
