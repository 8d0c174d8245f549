"""Lets PyTorch's CUDA build run on the CUDA stand-in, which scripts/test-python preloads.

PyTorch's streams, events and allocator work there unchanged. Its kernels cannot, so each operator waits for
the current stream and then runs on copies in host memory. Other streams go on, so a missing wait still shows.

Usage: python standin.py PROGRAM [ARGUMENT...]
"""

import ctypes
import functools
import runpy
import sys
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map

runtime = ctypes.CDLL(None)
IS_LOADED = "libcuda_standin" in Path("/proc/self/maps").read_text()
MEMCPY_DEFAULT = 4
NEED_NO_KERNEL = {"empty", "empty_strided", "resize_", "set_", "is_set_to", "record_stream"}


def span(tensor):
    """The number of elements from the tensor's first to its last."""
    steps = ((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return 1 + sum(steps) if tensor.numel() else 0


def copy_bytes(to, source):
    """Copies between tensors of one layout, in the order of the current stream."""
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    addresses = (ctypes.c_void_p(each.data_ptr()) for each in (to, source))
    size = ctypes.c_size_t(span(to) * to.element_size())
    assert runtime.cudaMemcpyAsync(*addresses, size, MEMCPY_DEFAULT, stream) == 0
    return to


def moved(tensor, device):
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    torch._C._set_conj(copy, tensor.is_conj())
    torch._C._set_neg(copy, tensor.is_neg())
    return copy_bytes(copy, tensor)


def run_on_host(operator, *arguments, **keywords):
    originals = {}

    def to_host(value):
        if isinstance(value, torch.Tensor) and value.is_cuda:
            copy = moved(value, "cpu")
            originals[id(copy)] = value
            return copy
        return torch.device("cpu") if isinstance(value, torch.device) else value

    def to_device(value):
        if not isinstance(value, torch.Tensor) or id(value) in written:
            return originals.get(id(value), value)
        return moved(value, "cuda")

    arguments, keywords = tree_map(to_host, (arguments, keywords))
    # A number may arrive where this overload takes a tensor, so PyTorch chooses the overload again.
    result = operator.overloadpacket(*arguments, **keywords)
    parameters = operator._schema.arguments
    given = dict(zip((each.name for each in parameters), arguments, strict=False)) | keywords
    outputs = [given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
    written = {id(each): each for each in tree_leaves(outputs)}
    for key in written.keys() & originals.keys():
        original, copy = originals[key], written[key]
        if original.shape != copy.shape:
            original.resize_(copy.shape).as_strided_(copy.shape, copy.stride())
        copy_bytes(original, copy)
    return tree_map(to_device, result)


def copy_(to, source, non_blocking=False):
    """A plain copy within a GPU does not wait, as on a real one."""
    forms = {(each.shape, each.dtype, each.device, each.is_conj(), each.is_neg()) for each in (to, source)}
    if len(forms) == 1 and to.is_contiguous() and source.is_contiguous():
        return copy_bytes(to, source)
    return run_on_host(torch.ops.aten.copy_.default, to, source)


@functools.cache
def replace_kernels():
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for full_name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
            space, _, name = full_name.partition("::")
            base, _, overload = name.partition(".")
            if space != "aten" or base in NEED_NO_KERNEL:
                continue
            operator = getattr(getattr(torch.ops.aten, base), overload or "default")
            if not operator.is_view:
                library.impl(name, functools.partial(run_on_host, operator), "CUDA")
        library.impl("copy_", copy_, "CUDA")
    return library


if __name__ == "__main__":
    replace_kernels()
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
