"""torch.distributed's operations, each as calls of the C API."""

import math
from collections.abc import Sequence
from ctypes import Array, byref, c_size_t
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ReduceOp

from tutti._batch import Batch, Encoding, is_dense
from tutti._communicator import SLICE, poll
from tutti._library import ANY_RANK, INT_MAX, OPERATORS, TYPES, library
from tutti._member import CPU, Member
from tutti._work import Done, Work, seconds_in

Tensors = Sequence[Tensor]
Options = Any  # one of PyTorch's classes for each operation; or None, or only the operator or root

_DONE = Done()
_MONITORING_TAG = INT_MAX


def _only(items: Any) -> Any:
    """PyTorch wraps a call's tensor, or its list of tensors, in a list of one."""
    if isinstance(items, Tensor):
        return items
    if len(items) != 1:
        raise ValueError(f"tutti: a rank passes one tensor to a call, not {len(items)}.")
    return items[0]


def _listed(lists: Any) -> Tensors:
    tensors: Tensors = lists if not lists or isinstance(lists[0], Tensor) else _only(lists)
    return tensors


def _operator(opts: Options) -> ReduceOp:
    op = getattr(opts, "reduceOp", ReduceOp.SUM if opts is None else opts)
    return op if type(op) is ReduceOp else ReduceOp(op)  # isinstance would also take a bare ReduceOp.SUM


def _root(opts: Options) -> int:
    return int(getattr(opts, "rootRank", opts or 0))


def _array(counts: Sequence[int], encoding: Encoding) -> "Array[c_size_t]":
    return (c_size_t * len(counts))(*(count * encoding.width for count in counts))


def _expect(what: str, count: int, expected: int) -> None:
    if count != expected:
        raise ValueError(f"tutti: {what} has {count} elements, but must have {expected}.")


class Collectives:
    member: Member

    def _begin(self, tensor: Tensor, opts: Options) -> Work:
        return self.member.begin(tensor.device, blocking=not getattr(opts, "asyncOp", True))

    def _counts(self, what: str, tensors: Tensors) -> list[int]:
        if len(tensors) != self.member.size:
            raise ValueError(
                f"tutti: {what} has {len(tensors)} tensors, but the group has {self.member.size} ranks."
            )
        return [tensor.numel() for tensor in tensors]

    def _blocks(self, what: str, blocks: Tensor | Tensors, own: Tensor, even: bool = False) -> list[int]:
        """Each rank's count in `blocks`, which is a list of tensors or one tensor for all."""
        if isinstance(blocks, Tensor):
            _expect(f"the {what} tensor", blocks.numel(), own.numel() * self.member.size)
            return [own.numel()] * self.member.size
        counts = self._counts(f"the {what} list", blocks)
        for rank in range(self.member.size) if even else [self.member.rank]:
            _expect(f"tensor {rank} of the {what} list", counts[rank], own.numel())
        return counts

    def broadcast(self, tensors: Tensors, opts: Options = None) -> Work:
        tensor, root = _only(tensors), _root(opts)
        work, encoding = self._begin(tensor, opts), Encoding(tensor.dtype)
        is_root = root == self.member.rank
        buffer = work.batch.in_place(tensor, encoding, read=is_root, write=not is_root)
        work.batch.add(library.tuttiBcast, buffer, tensor.numel() * encoding.width, encoding.type, root)
        return self.member.submit(work)

    def allreduce(self, tensors: Tensors, opts: Options = None) -> dist.Work:
        tensor = _only(tensors)
        if type(opts) is dist.AllreduceOptions and not opts.asyncOp and self._try_at_once(tensor, opts):
            return _DONE
        if tensor.is_sparse:
            return self.allreduce_sparse([tensor], opts)
        return self.allreduce_coalesced([tensor], opts)

    def _try_at_once(self, tensor: Tensor, opts: Options) -> bool:
        """Runs the commonest call without a batch or a work, which cost more than a small all-reduce."""
        member = self.member
        datatype, op = TYPES.get(tensor.dtype), OPERATORS.get(opts.reduceOp.op)
        if datatype is None or op is None or member.coalescing or type(tensor) is not Tensor:
            return False
        if not (tensor.is_cpu and tensor.layout is torch.strided and is_dense(tensor)):
            return False
        buffer, host = tensor.data_ptr(), member.host
        call = (library.tuttiAllReduce, (buffer, buffer, tensor.numel(), datatype, op, host.handle, None))
        if request := host.launch((call,), lambda: tensor, SLICE):
            request.wait(member.limit)
        return True

    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> Work:
        work, op = self._begin(tensors[0], opts), _operator(opts)
        for tensor in tensors:
            self._add_reduction(work.batch, tensor, op, None)
        return self.member.submit(work)

    def reduce(self, tensors: Tensors, opts: Options = None) -> Work:
        tensor = _only(tensors)
        work = self._begin(tensor, opts)
        op = _operator(opts if hasattr(opts, "reduceOp") else None)
        self._add_reduction(work.batch, tensor, op, _root(opts))
        return self.member.submit(work)

    def _add_reduction(self, batch: Batch, tensor: Tensor, op: ReduceOp, root: int | None) -> None:
        encoding = Encoding(tensor.dtype, op)
        buffer = batch.in_place(tensor, encoding, write=root in (None, self.member.rank))
        data = (buffer, buffer, tensor.numel() * encoding.width, encoding.type)
        if root is None:
            batch.reduce(op, encoding, lambda made: batch.add(library.tuttiAllReduce, *data, made))
        else:
            batch.reduce(op, encoding, lambda made: batch.add(library.tuttiReduce, *data, made, root))

    def allreduce_sparse(self, tensors: Tensors, opts: Options = None) -> Work:
        """Gathers every rank's entries and adds them up. It blocks, since their number comes first."""
        tensor, size = _only(tensors), self.member.size
        if _operator(opts).op != ReduceOp.SUM or self.member.coalescing:
            raise ValueError("tutti: sparse tensors can only be summed, and not while coalescing.")
        own = tensor.detach().coalesce()
        counts = torch.empty(size, dtype=torch.int64, device=tensor.device)
        self.all_gather_single(counts, counts.new_tensor([len(own.values())])).wait()
        gathered = []
        for part in (own.indices().t(), own.values()):
            blocks = [part.new_empty(count, *part.shape[1:]) for count in counts.tolist()]
            self.allgather([blocks], [part]).wait()
            gathered.append(torch.cat(blocks))
        total = torch.sparse_coo_tensor(gathered[0].t(), gathered[1], tensor.shape, check_invariants=True)
        with torch.no_grad():
            tensor.copy_(total.coalesce())
        work = self._begin(tensor, opts)
        work.batch.results.append(tensor)
        return self.member.submit(work)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        return self.all_gather_single_coalesced([_listed(outputs)], [_only(inputs)], opts)

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        # Here the outer list goes by rank.
        return self.all_gather_single_coalesced(list(zip(*outputs, strict=True)), inputs, opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Tensor | Tensors], inputs: Tensors, opts: Options = None
    ) -> Work:
        work = self._begin(inputs[0], opts)
        for output, tensor in zip(outputs, inputs, strict=True):
            batch, encoding = work.batch, Encoding(tensor.dtype)
            counts = self._blocks("output", output, tensor)
            buffers = batch.input([tensor], encoding), batch.output(_parts(output), encoding)
            if len(set(counts)) == 1:
                batch.add(library.tuttiAllGather, *buffers, counts[0] * encoding.width, encoding.type)
            else:
                batch.add(library.tuttiAllGatherV, *buffers, _array(counts, encoding), encoding.type)
        return self.member.submit(work)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Options = None) -> Work:
        return self.reduce_scatter_single_coalesced([_only(outputs)], [_listed(inputs)], opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Sequence[Tensor | Tensors], opts: Options = None
    ) -> Work:
        work, op = self._begin(outputs[0], opts), _operator(opts)
        for output, blocks in zip(outputs, inputs, strict=True):
            self._add_reduce_scatter(work.batch, output, blocks, op)
        return self.member.submit(work)

    def _add_reduce_scatter(
        self, batch: Batch, output: Tensor, blocks: Tensor | Tensors, op: ReduceOp
    ) -> None:
        encoding = Encoding(output.dtype, op)
        counts = self._blocks("input", blocks, output)
        buffers = batch.input(_parts(blocks), encoding), batch.output([output], encoding)
        even = len(set(counts)) == 1
        function = library.tuttiReduceScatter if even else library.tuttiReduceScatterV
        count = counts[0] * encoding.width if even else _array(counts, encoding)
        batch.reduce(op, encoding, lambda made: batch.add(function, *buffers, count, encoding.type, made))

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        return self.gather_single(_listed(outputs), _only(inputs), opts)

    def gather_single(self, output: Tensor | Tensors, tensor: Tensor, opts: Options = None) -> Work:
        work, encoding, root = self._begin(tensor, opts), Encoding(tensor.dtype), _root(opts)
        batch, whole = work.batch, None
        if root == self.member.rank:
            self._blocks("output", output, tensor, even=True)
            whole = batch.output(_parts(output), encoding)
        count = tensor.numel() * encoding.width
        batch.add(library.tuttiGather, batch.input([tensor], encoding), whole, count, encoding.type, root)
        return self.member.submit(work)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Options = None) -> Work:
        tensor, root = _only(outputs), _root(opts)
        work, encoding = self._begin(tensor, opts), Encoding(tensor.dtype)
        batch, whole = work.batch, None
        if root == self.member.rank:
            self._blocks("input", _listed(inputs), tensor, even=True)
            whole = batch.input(_listed(inputs), encoding)
        count = tensor.numel() * encoding.width
        batch.add(library.tuttiScatter, whole, batch.output([tensor], encoding), count, encoding.type, root)
        return self.member.submit(work)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        counts = self._counts("the output list", outputs), self._counts("the input list", inputs)
        return self._all_to_all_uneven(outputs, inputs, *counts, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Options = None,
    ) -> Work:
        received = self._split("output", output, output_split_sizes)
        sent = self._split("input", tensor, input_split_sizes)
        if len(output_split_sizes) or len(input_split_sizes):
            return self._all_to_all_uneven([output], [tensor], received, sent, opts)
        _expect("the output tensor", output.numel(), tensor.numel())
        work, encoding = self._begin(tensor, opts), Encoding(tensor.dtype)
        buffers = work.batch.input([tensor], encoding), work.batch.output([output], encoding)
        work.batch.add(library.tuttiAlltoAll, *buffers, sent[0] * encoding.width, encoding.type)
        return self.member.submit(work)

    def _split(self, what: str, tensor: Tensor, sizes: Sequence[int]) -> list[int]:
        ranks, rows = self.member.size, len(tensor)
        if not len(sizes) and rows % ranks:
            raise ValueError(f"tutti: the {what}'s {rows} rows do not divide among {ranks} ranks.")
        sizes = [int(size) for size in sizes] or [rows // ranks] * ranks
        if len(sizes) != ranks or sum(sizes) != rows or min(sizes) < 0:
            raise ValueError(
                f"tutti: {what}_split_sizes is {sizes}, but must share {rows} rows among {ranks} ranks."
            )
        return [size * math.prod(tensor.shape[1:]) for size in sizes]

    def _all_to_all_uneven(
        self, outputs: Tensors, inputs: Tensors, received: list[int], sent: list[int], opts: Options
    ) -> Work:
        work, encoding = self._begin(inputs[0], opts), Encoding(inputs[0].dtype)
        sending = work.batch.input(inputs, encoding), _array(sent, encoding)
        receiving = work.batch.output(outputs, encoding), _array(received, encoding)
        work.batch.add(library.tuttiAlltoAllV, *sending, *receiving, encoding.type)
        return self.member.submit(work)

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        tensor = _only(tensors)
        work, encoding = self._begin(tensor, None), Encoding(tensor.dtype)
        batch = work.batch
        buffer = batch.in_place(tensor, encoding, write=False)
        message = (buffer, tensor.numel() * encoding.width, encoding.type, peer)
        if tensor.is_cuda:
            batch.add(library.tuttiSend, *message)
        else:
            batch.add_on_host(library.tuttiSendTagged, *message, _checked_tag(tag))
        return self.member.submit(work)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        tensor = _only(tensors)
        if tensor.is_cuda and peer == ANY_RANK:
            raise ValueError("tutti: only a CPU tensor can be received from any rank. Name the source.")
        work, encoding = self._begin(tensor, None), Encoding(tensor.dtype)
        batch = work.batch
        message = (batch.output([tensor], encoding), tensor.numel() * encoding.width, encoding.type, peer)
        batch.source.value = peer
        if tensor.is_cuda:
            batch.add(library.tuttiRecv, *message)
        else:
            batch.add_on_host(library.tuttiRecvTagged, *message, _checked_tag(tag), byref(batch.source))
        batch.only_receives = not self.member.coalescing
        return self.member.submit(work)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self.recv(tensors, ANY_RANK, tag)

    def barrier(self, opts: Options = None) -> Work:
        if gpu := self.member.gpu:
            self.member.drain_gpu()
            gpu.communicator.check()
        work = self.member.begin(CPU, blocking=not getattr(opts, "asyncOp", True))
        work.limit = seconds_in(getattr(opts, "timeout", None), work.limit)
        work.batch.add_on_host(library.tuttiBarrier)
        return self.member.submit(work)

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        """Rank 0 hears from the others and then answers, so it knows which are missing."""
        member, nothing = self.member, torch.empty(0, device=CPU)
        peers = range(1, member.size) if member.rank == 0 else [0]
        heard = {peer: self.recv([nothing], peer, _MONITORING_TAG) for peer in peers}
        if member.rank != 0:
            self.send([nothing], 0, _MONITORING_TAG)
        seconds = seconds_in(timeout)
        poll(lambda: all(work.is_completed() for work in heard.values()), seconds)
        if late := [f"rank {peer}" for peer, work in heard.items() if not work.is_completed()]:
            raise dist.DistBackendError(
                f"tutti: monitored_barrier: no word from {', '.join(late)} after {seconds:g} s."
            )
        answers = [self.send([nothing], peer, _MONITORING_TAG) for peer in peers if member.rank == 0]
        for work in [*heard.values(), *answers]:
            work.wait()

    # The names of these methods before PyTorch 2.14.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single


def _parts(blocks: Tensor | Tensors) -> Tensors:
    return [blocks] if isinstance(blocks, Tensor) else blocks


def _checked_tag(tag: int) -> int:
    if not 0 <= tag <= INT_MAX:
        raise ValueError(f"tutti: tag is {tag}, but must be from 0 to {INT_MAX}.")
    return tag
