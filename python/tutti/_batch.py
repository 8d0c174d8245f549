"""Calls that start together, and the way from tensors to the library's dense buffers and back."""

from collections.abc import Callable, Sequence
from ctypes import byref, c_int
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from tutti._communicator import Call, Communicator
from tutti._library import OPERATORS, SCALAR_IMMEDIATE, SCALAR_ON_DEVICE, TYPES, library

_BITS = {1: torch.uint8, 2: torch.int16}
_WIDER = {torch.int16: torch.int32, torch.uint16: torch.int32}
_LOGICAL = {ReduceOp.SUM: ReduceOp.MAX, ReduceOp.PRODUCT: ReduceOp.MIN}


def is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


class Encoding:
    """A dtype is seen as `view` and staged as `dtype`. An element is `width` of the library's `type`."""

    def __init__(self, dtype: torch.dtype, op: ReduceOp | None = None) -> None:
        self.given = self.view = self.dtype = dtype
        self.width = 1
        if op is None:
            if dtype not in TYPES:
                # PyTorch cannot copy some of its narrow dtypes.
                self.view = self.dtype = _BITS.get(dtype.itemsize, dtype)
                dtype, self.width = torch.uint8, dtype.itemsize
        elif dtype in _WIDER:
            dtype = self.dtype = _WIDER[dtype]
        elif dtype.is_complex and op.op in (ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PREMUL_SUM):
            dtype, self.width = dtype.to_real(), 2
        elif dtype == torch.bool and op.op != ReduceOp.AVG:
            dtype = torch.uint8
        if dtype not in TYPES or (op and op.op == ReduceOp.PREMUL_SUM and not dtype.is_floating_point):
            raise TypeError(f"tutti: {op and op.op.name} cannot reduce {self.given}.")
        self.element = dtype
        self.type = TYPES[dtype]


class Batch:
    def __init__(self, communicator: Communicator, device: torch.device, stream: Any, blocking: bool) -> None:
        self.communicator = communicator
        self.device = device
        self.stream = stream  # None on the host
        self.blocking = blocking
        self.calls: list[Call] = []
        self.buffers: list[Tensor] = []
        self.results: list[Tensor] = []
        self.source = c_int(-1)
        self.only_receives = False
        self._copies_back: list[tuple[Tensor, Tensor]] = []
        self._where = (communicator.handle, stream.cuda_stream if stream is not None else None)

    def add(self, function: Callable[..., int], *arguments: Any) -> None:
        """Adds a call whose last two arguments are the communicator and the stream."""
        self.calls.append((function, arguments + self._where))

    def add_on_host(self, function: Callable[..., int], *arguments: Any) -> None:
        self.calls.append((function, (*arguments, self.communicator.handle)))

    def buffer(self, tensors: Sequence[Tensor], encoding: Encoding, read: bool, write: bool) -> int:
        """The address of the tensors' elements, end to end. One dense tensor is used where it lies."""
        parts = [self._checked(tensor, encoding) for tensor in tensors]
        if len(parts) == 1 and encoding.dtype == encoding.view and is_dense(parts[0]):
            whole = parts[0]
        else:
            counts = [part.numel() for part in parts]
            whole = torch.empty(sum(counts), dtype=encoding.dtype, device=self.device)
            for part, block in zip(parts, whole.split(counts), strict=True):
                if read:
                    block.view(part.shape).copy_(part)
                if write:
                    self._copies_back.append((part, block.view(part.shape)))
            self.buffers += parts
        self.buffers.append(whole)
        address: int = whole.data_ptr()
        return address

    def input(self, tensors: Sequence[Tensor], encoding: Encoding) -> int:
        return self.buffer(tensors, encoding, read=True, write=False)

    def output(self, tensors: Sequence[Tensor], encoding: Encoding) -> int:
        self.results += tensors
        return self.buffer(tensors, encoding, read=False, write=True)

    def in_place(self, tensor: Tensor, encoding: Encoding, read: bool = True, write: bool = True) -> int:
        self.results.append(tensor)
        return self.buffer([tensor], encoding, read, write)

    def reduce(self, op: ReduceOp, encoding: Encoding, add: Callable[[int | c_int], None]) -> None:
        """Calls `add` with the library's operator for `op`."""
        kind = op.op
        if kind != ReduceOp.PREMUL_SUM:
            add(OPERATORS[_LOGICAL.get(kind, kind) if encoding.given == torch.bool else kind])
            return
        factor = op.__getstate__()[1]
        if not isinstance(factor, Tensor):
            factor = torch.tensor(factor, dtype=torch.float64, device="cpu")
        factor = factor.to(self.device if factor.is_cuda else "cpu", encoding.element)
        self.buffers.append(factor)
        residence = SCALAR_ON_DEVICE if factor.is_cuda else SCALAR_IMMEDIATE
        made = c_int(-1)
        self.add_on_host(
            library.tuttiRedOpCreatePreMulSum, byref(made), factor.data_ptr(), encoding.type, residence
        )
        add(made)
        self.add_on_host(library.tuttiRedOpDestroy, made)

    def finish(self) -> None:
        if self._copies_back:
            # The only mode in which any thread may write to any tensor.
            with torch.inference_mode():
                for tensor, staged in self._copies_back:
                    tensor.copy_(staged)
        self._copies_back, self.buffers = [], []

    def _checked(self, tensor: Tensor, encoding: Encoding) -> Tensor:
        if hasattr(tensor, "trigger_wait"):  # the result of a functional collective
            tensor = tensor.trigger_wait()
        if tensor.layout != torch.strided or (tensor.data_ptr() == 0 and tensor.numel() > 0):
            raise TypeError(
                f"tutti: this {type(tensor).__name__} ({tensor.layout}) has no dense memory of its own. "
                "Pass a plain tensor, as from to_dense() or to_local()."
            )
        if tensor.device != self.device:
            raise ValueError(f"tutti: a call has tensors on {self.device} and on {tensor.device}. Use one.")
        if tensor.dtype != encoding.given:
            raise TypeError(f"tutti: a call has tensors of {encoding.given} and of {tensor.dtype}. Use one.")
        data = tensor.data  # autograd takes no note of a collective, staged or not
        return data if encoding.view == encoding.given else data.view(encoding.view)
