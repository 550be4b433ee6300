"""Computes some of real torch's CUDA operators on the CPU, in the simulated device's memory.

torch calls the two public functions as it is imported, through its ``torch.backends`` entry points.
"""

import ctypes
import warnings
from functools import partial

import simscenario
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

ARITHMETIC = [
    aten.add.Tensor,
    aten.add_.Tensor,
    aten.fill_.Scalar,
    aten.mul.Tensor,
    aten.sum.dim_IntList,
]
MATRIX_PRODUCTS = [aten.addmm.default, aten.mm.default]

_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_library = torch.library.Library("aten", "IMPL")  # Its overrides last as long as it does.
_captured = []  # Graphs hold only the addresses of these.


def compute_arithmetic():
    for operator in ARITHMETIC:
        _override(operator, partial(_run, operator, operator))
    for operator in MATRIX_PRODUCTS:
        _override(operator, partial(_run_with_workspace, operator))


def compute_convolutions():
    forward, backward = aten.cudnn_convolution.default, aten.convolution_backward.default
    _override(forward, partial(_run, forward, _convolve))
    _override(backward, partial(_run, backward, backward))


def _override(operator, function):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _library.impl(operator, function, "CUDA")


def _convolve(image, filters, padding, stride, dilation, groups, *_):
    return torch.conv2d(image, filters, None, stride, padding, dilation, groups)


def _run_with_workspace(operator, *args, **kwargs):
    torch.cuda.current_blas_handle()
    return _run(operator, operator, *args, **kwargs)


def _run(operator, on_cpu, *args, **kwargs):
    device = next(each.device for each in args if isinstance(each, torch.Tensor) and each.is_cuda)
    inputs, options = tree_map_only(torch.Tensor, _host_view, (args, kwargs))
    compute = partial(on_cpu, *inputs, **options)
    # A trial gives the shapes, and raises here what a host function could not.
    if operator._schema.is_mutable:
        result, compute = args[0], partial(_on_a_copy, on_cpu, *inputs, **options)
        compute()
    else:
        result = tree_map_only(torch.Tensor, partial(torch.empty_like, device=device), compute())
    outputs = [_host_view(each) for each in _tensors(result)]
    wrong = simscenario.read("wrong_operator") == operator.overloadpacket.__name__

    def kernel(_):
        for output, values in zip(outputs, _tensors(compute()), strict=True):
            output.copy_(values)
            if wrong:
                output[(-1,) * output.dim()] += 1

    with torch.cuda.device(device):
        _launch(_HostFunction(torch.no_grad()(kernel)))
    return result


def _on_a_copy(operator, target, *args, **kwargs):
    return operator(target.clone(), *args, **kwargs)


def _tensors(result):
    return [each for each in tree_leaves(result) if each is not None]


def _host_view(tensor):
    """The same memory as a CPU tensor. Like a kernel's argument, it keeps nothing allocated."""
    if not tensor.is_cuda:
        return tensor
    storage = tensor.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return view.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _launch(kernel):
    # One of torch's own launches, so that a poisoned context is reported in torch's own words.
    torch.cuda._sleep(0)
    if torch.cuda.is_current_stream_capturing():
        _captured.append(kernel)
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    torch.cuda.check_error(ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(stream, kernel, None))
