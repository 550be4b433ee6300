"""Real torch does on the simulator what other tests rely on."""

from textwrap import dedent

import pytest

PRELUDE = """
import pytest, torch
MIB = 2**20
def on_gpu(values): return torch.tensor(values, device="cuda")
"""


@pytest.fixture
def run(sound, simulator):
    """Run a script of assertions. Each imports torch, so each test asserts several things."""

    def run(script, **options):
        done = sound.run("-c", PRELUDE + dedent(script), **simulator.torch_env(**options))
        assert done.returncode == 0, done.stderr

    return run


def test_memory_streams_and_graphs(run):
    script = """
        assert torch.cuda.mem_get_info() == (900 * MIB, 1000 * MIB)
        torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
        assert torch.cuda.memory_reserved() == 200 * MIB
        assert torch.cuda.mem_get_info()[0] == 700 * MIB
        with pytest.raises(torch.OutOfMemoryError, match="this process has 100.00 MiB"):
            torch.empty(950 * MIB, dtype=torch.uint8, device="cuda")
        torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        assert torch.cuda.mem_get_info()[0] == 900 * MIB

        square = on_gpu([[1.0, 2.0], [3.0, 4.0]])
        assert torch.nn.functional.linear(square, square, square).tolist() == [[6, 13], [14, 29]]
        assert torch.cuda.memory_allocated() > MIB
        torch._C._cuda_clearCublasWorkspaces()
        assert torch.cuda.memory_allocated() < MIB
        with pytest.raises(RuntimeError, match="CUBLAS_STATUS_NOT_INITIALIZED"):
            torch.bmm(square.expand(2, 2, 2), square.expand(2, 2, 2))

        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
            product = square.add_(1) @ square
        assert square.tolist() == [[1, 2], [3, 4]]
        graph.replay()
        assert product.tolist() == [[16, 21], [28, 37]]

        with pytest.raises(RuntimeError, match="previous error during capture"):
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                torch.cuda.synchronize()
    """
    run(script, memory_mib=1000, context_mib=100)


def test_without_arithmetic_the_real_libraries_fail_and_kernels_still_run(run):
    script = """
        assert torch.cuda.is_available()
        image = on_gpu([[[[1.0]]]])
        with pytest.raises(RuntimeError, match="CUDNN_STATUS_NOT_INITIALIZED"):
            torch.conv2d(image, image)
        with pytest.raises(RuntimeError, match="CUBLAS_STATUS_NOT_INITIALIZED.*cublasCreate"):
            torch.cuda.current_blas_handle()

        torch._assert_async(on_gpu(256))
        event = torch.cuda.current_stream().record_event()
        assert not event.query() and not torch.cuda.current_stream().query()
        event.synchronize()
        assert event.query()

        torch._assert_async(on_gpu(0))
        with pytest.raises(RuntimeError, match="device-side assert"):
            torch.cuda.synchronize()
    """
    run(script, arithmetic=False, kernel_seconds=1)


def test_real_cudnn_fails_where_torch_and_cupy_compute(run):
    script = """
        image = on_gpu([[[[2.0]]]])
        assert (image * 3).item() == 6
        with pytest.raises(RuntimeError, match="CUDNN_STATUS_NOT_INITIALIZED"):
            torch.conv2d(image, image)

        import cupy
        shared = cupy.from_dlpack(image)
        assert (shared + shared).get().item() == 4
        kind = cupy.cuda.runtime.pointerGetAttributes(shared.data.ptr).type
        assert kind == cupy.cuda.runtime.memoryTypeDevice
    """
    run(script, real_cudnn=True, cupy=True)
