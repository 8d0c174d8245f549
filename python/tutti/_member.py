"""One rank's part in a group: its communicators, its stream, and the calls being coalesced."""

import contextlib
import math
import multiprocessing.util
import os
import sys
from collections.abc import Iterator
from datetime import timedelta

import torch
import torch.distributed as dist

from tutti._batch import Batch
from tutti._communicator import Communicator, poll
from tutti._library import NO_DEVICE, library
from tutti._work import HostWork, StreamWork, Work, seconds_in, watchers

CPU = torch.device("cpu")

_members: list["Member"] = []
os.register_at_fork(after_in_child=_members.clear)


class Gpu:
    def __init__(self, device: torch.device, communicator: Communicator) -> None:
        self.device = device
        self.communicator = communicator
        self.side_stream = torch.cuda.Stream(device, priority=-1)


class Member:
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self.store = store
        self.rank = rank
        self.size = size
        self.timeout = timeout
        self.limit = math.inf  # on each wait, once set_timeout has shortened the communicators' own
        self.coalescing = False
        self._coalesced: Work | None = None
        self.gpu: Gpu | None = None
        # This communicator has no GPU, so it takes pinned tensors as host memory.
        self.host = self._join(NO_DEVICE)
        if not _members:
            # Unlike atexit, this also runs in a process that multiprocessing has forked.
            multiprocessing.util.Finalize(None, _leave_all, exitpriority=0)
        _members.append(self)

    def _join(self, device: int) -> Communicator:
        return Communicator(self.store, self.rank, self.size, device, seconds_in(self.timeout))

    def connect(self, device: torch.device) -> Gpu:
        if device.type != "cuda":
            raise ValueError(f"tutti: a tensor is on {device}, but must be on the CPU or a CUDA device.")
        if self.gpu is None:
            self.gpu = Gpu(device, self._join(device.index))
        if device != self.gpu.device:
            raise ValueError(
                f"tutti: a tensor is on {device}, but this rank has used {self.gpu.device} in this group. "
                "Make a group for each GPU."
            )
        return self.gpu

    def connect_unless_cpu(self, device: torch.device) -> None:
        if device.type != "cpu":
            self.connect(device)

    def begin(self, device: torch.device, blocking: bool) -> Work:
        """The work that a call adds itself to, before `submit`."""
        if not self.coalescing:
            return self._new_work(device, blocking)
        if self._coalesced is None:
            self._coalesced = self._new_work(device, blocking=False)
        return self._coalesced

    def _new_work(self, device: torch.device, blocking: bool) -> Work:
        if device.type == "cpu":
            return HostWork(Batch(self.host, CPU, None, blocking), self.limit)
        gpu = self.connect(device)
        stream = torch.cuda.current_stream(device) if blocking else gpu.side_stream
        return StreamWork(Batch(gpu.communicator, device, stream, blocking), self.limit)

    def submit(self, work: Work) -> Work:
        if not self.coalescing:
            work.launch()
        return work

    def start_coalescing(self) -> None:
        self.coalescing, self._coalesced = True, None

    def cancel_coalescing(self) -> None:
        self.coalescing, self._coalesced = False, None

    def end_coalescing(self) -> Work:
        work = self._coalesced or self._new_work(CPU, blocking=False)
        self.cancel_coalescing()
        return self.submit(work)

    def drain_gpu(self) -> None:
        if self.gpu:
            poll(torch.cuda.current_stream(self.gpu.device).query)
            poll(self.gpu.side_stream.query)

    def set_timeout(self, timeout: timedelta) -> None:
        if seconds_in(timeout) > seconds_in(self.timeout):
            raise ValueError(
                f"tutti: the timeout can be shortened, but not raised above the group's {self.timeout}. "
                "Make the group with the longer one."
            )
        self.limit = seconds_in(timeout)

    def communicators(self) -> list[Communicator]:
        return [self.host, self.gpu.communicator] if self.gpu else [self.host]

    def shutdown(self) -> None:
        if self in _members:
            try:
                self.drain_gpu()
                for communicator in self.communicators():
                    communicator.deliver()
                    communicator.close()
            finally:
                self.abort()

    def abort(self) -> None:
        with contextlib.suppress(ValueError):
            _members.remove(self)
        for communicator in self.communicators():
            communicator.abort()


@contextlib.contextmanager
def _errors_printed() -> Iterator[None]:
    try:
        yield
    except dist.DistBackendError as error:
        if not library.tuttiLastErrorWasPrinted():
            print(error, file=sys.stderr)


def _leave_all() -> None:
    """A process may be ending because of an error, so this waits only for what it has sent to arrive."""
    # A peer may be waiting for this process in another group, so all are left before any is waited for.
    for member in _members:
        with _errors_printed():
            member.host.leave(wait=False)
    for member in reversed(_members.copy()):
        with _errors_printed():
            # An abort would drop what finished kernels have sent, if it has not left this host yet.
            if member.gpu:
                gpu = member.gpu.communicator
                if gpu.finalize():
                    gpu.close()
                else:
                    gpu.leave(wait=True)
    for member in reversed(_members.copy()):
        with _errors_printed():
            member.host.close()
        member.abort()
    for watcher in watchers.copy():
        watcher.join()
