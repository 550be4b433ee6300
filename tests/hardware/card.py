"""What the suites in these tests do to the GPU."""

import ctypes
import sys
import threading

import torch

MIB = 2**20


def work():
    assert (torch.ones(8, device="cuda") * 2).sum().item() == 16


def alloc(mib):
    return torch.empty(mib * MIB, dtype=torch.uint8, device="cuda")


def poison(sync=True):
    torch._assert_async(torch.zeros(1, device="cuda"))
    if sync:
        torch.cuda.synchronize()


def begin_capture():
    """Leave a capture open, and return a function that ends it and checks its replay."""
    total = torch.zeros(1, device="cuda")
    total.add_(1)  # Loads the kernel before the capture.
    graph = torch.cuda.CUDAGraph()
    capture = torch.cuda.graph(graph)
    capture.__enter__()
    total.add_(1)

    def end_capture():
        capture.__exit__(None, None, None)
        graph.replay()
        assert total.item() == 2

    return end_capture


def block_stream():
    """Make the default stream wait, and return a function that ends the wait and says if it had."""
    flag = torch.zeros(1, dtype=torch.int32, pin_memory=True)
    address = ctypes.c_uint64(flag.data_ptr())  # Pinned memory has one address for both sides.
    assert ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2(None, address, 1, 0) == 0
    # The card is freed even if whoever should release it hangs.
    timer = threading.Timer(60, flag.fill_, [1])
    timer.start()

    def release():
        was_waiting = flag.item() == 0
        timer.cancel()
        flag.fill_(1)
        torch.cuda.synchronize()
        return was_waiting

    return release


def alloc_outside_torch(mib):
    work()
    pointer = ctypes.c_uint64()
    driver = ctypes.CDLL("libcuda.so.1")
    if code := driver.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(mib * MIB)):
        raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY" if code == 2 else f"cuMemAlloc gave {code}")
    driver.cuMemFree_v2(pointer)


def free_mib():
    return torch.cuda.mem_get_info()[0] // MIB


def hold_all_but(mib):
    """Hold device memory until stdin closes."""
    spare = alloc(mib)
    held, size = [], 2**16
    while size >= 16:
        try:
            held.append(alloc(size))
        except torch.cuda.OutOfMemoryError:
            size //= 2
    del spare
    torch.cuda.empty_cache()
    print("holding", flush=True)
    sys.stdin.read()
