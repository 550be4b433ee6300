"""pytest --gpu-preflight examples/training

It needs torch and one GPU. With no GPU, `tox -e simulated` runs it on a simulated one.
"""

import pytest


@pytest.mark.gpuenv("torch")
def test_a_step_of_gradient_descent():
    import torch

    inputs = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda")
    weights = torch.ones(2, 1, device="cuda", requires_grad=True)
    (inputs @ weights).sum().backward()
    with torch.no_grad():
        weights.add_(weights.grad, alpha=-0.5)
    assert weights.tolist() == [[-1.0], [-2.0]]


@pytest.mark.cudnn
def test_a_convolution_sums_each_window():
    import torch

    image = torch.arange(9.0).reshape(1, 1, 3, 3).cuda()
    window = torch.ones(1, 1, 2, 2, device="cuda")
    assert torch.nn.functional.conv2d(image, window).flatten().tolist() == [8, 12, 20, 24]


@pytest.mark.gpuenv("torch")
def test_a_graph_replays_its_work():
    import torch

    steps = torch.zeros(1, device="cuda").add_(1)  # Loads the kernel before the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        steps.add_(1)
    graph.replay()
    graph.replay()
    assert steps.item() == 3
