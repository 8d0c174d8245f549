from collections.abc import Iterable
from datetime import timedelta
from typing import Any, Literal, TypeAlias

from typing_extensions import Buffer, Self

Array: TypeAlias = Any  # anything that gives its memory by DLPack or by the buffer protocol
Stream: TypeAlias = Any  # a cudaStream_t as an integer, or anything with __cuda_stream__
Timeout: TypeAlias = float | timedelta | None
Op: TypeAlias = Literal["sum", "prod", "max", "min", "avg", "and", "or", "xor"]

class Error(RuntimeError):
    """The communicator has failed, or could not be made."""

    failed_ranks: list[int]

class Communicator:
    """One rank of a group. Every rank makes the same collectives in the same order."""

    def __init__(
        self, id: Buffer, rank: int, size: int, *, device: int | None = None, timeout: Timeout = None
    ) -> None:
        """Returns when all ranks have joined with the id, which one of them got from unique_id()."""
    @staticmethod
    def unique_id() -> bytes: ...
    @staticmethod
    def from_env(*, device: int | None = None, timeout: Timeout = None) -> Communicator:
        """Joins the ranks that torchrun, mpirun or srun has started. With none, it makes a lone rank."""
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def local_rank(self) -> int: ...
    @property
    def failed_ranks(self) -> list[int]:
        """The ranks that have died, been cut off, or left while they were needed."""
    def broadcast(self, array: Array, root: int = 0, *, stream: Stream = None) -> None: ...
    def all_reduce(self, array: Array, op: Op = "sum", *, out: Array = None, stream: Stream = None) -> None:
        """Works in place, unless `out` is given."""
    def reduce(
        self, array: Array, root: int = 0, op: Op = "sum", *, out: Array = None, stream: Stream = None
    ) -> None: ...
    def all_gather(
        self, array: Array, out: Array, *, counts: Iterable[int] | None = None, stream: Stream = None
    ) -> None:
        """`counts` has each rank's number of elements, if those differ."""
    def reduce_scatter(
        self,
        array: Array,
        out: Array,
        op: Op = "sum",
        *,
        counts: Iterable[int] | None = None,
        stream: Stream = None,
    ) -> None: ...
    def gather(self, array: Array, out: Array, root: int = 0, *, stream: Stream = None) -> None:
        """Only the root needs `out`."""
    def scatter(self, array: Array, out: Array, root: int = 0, *, stream: Stream = None) -> None:
        """Only the root needs `array`."""
    def all_to_all(
        self,
        array: Array,
        out: Array,
        *,
        send_counts: Iterable[int] | None = None,
        recv_counts: Iterable[int] | None = None,
        stream: Stream = None,
    ) -> None: ...
    def barrier(self) -> None: ...
    def send(self, array: Array, peer: int, *, tag: int | None = None, stream: Stream = None) -> None: ...
    def recv(
        self, out: Array, peer: int | None = None, *, tag: int | None = None, stream: Stream = None
    ) -> int:
        """Returns the sender. With a tag, which needs host memory, `peer` may be None for any rank."""
    def send_recv(self, array: Array, to: int, out: Array, source: int, *, stream: Stream = None) -> None:
        """Sends and receives at once, so that ranks can exchange data."""
    def split(self, color: int | None, key: int = 0) -> Communicator | None:
        """The ranks of one color form a communicator, ordered by key. A color of None gives None."""
    def shrink(self, excluded: Iterable[int]) -> Communicator:
        """Makes a communicator of the other ranks, also after a failure."""
    def grow_id(self) -> bytes:
        """One rank calls this before a grow, and passes the id to the new ranks."""
    def grow(self, size: int) -> Communicator:
        """Makes a communicator of these ranks and of new ones, which call join()."""
    @staticmethod
    def join(
        id: Buffer, rank: int, size: int, *, device: int | None = None, timeout: Timeout = None
    ) -> Communicator: ...
    def check(self) -> None:
        """Raises the communicator's failure, if it has one. Calls on GPU memory fail after they return."""
    def close(self) -> None:
        """Waits until what was sent has arrived, and frees the communicator. Other threads' calls fail."""
    def abort(self) -> None:
        """Ends the calls in progress, from any thread, and frees the communicator."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None:
        """Closes the communicator, or aborts it after an exception."""
