"""What an asynchronous call returns."""

import contextlib
import math
import sys
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from tutti._batch import Batch
from tutti._communicator import SLICE, Request, poll

# The threads that complete futures. None may be inside PyTorch when the interpreter ends.
watchers: set[threading.Thread] = set()


def seconds_in(timeout: timedelta | None, default: float = math.inf) -> float:
    """PyTorch writes "none given" as 0 or as -1 ms."""
    return timeout.total_seconds() if timeout is not None and timeout > timedelta(0) else default


class Done(dist.Work):
    """What a blocking call returns, for PyTorch to wait for."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


class Work(dist.Work):
    def __init__(self, batch: Batch, limit: float) -> None:
        super().__init__()
        self.batch = batch
        self.launched = False
        self.limit = limit
        self._future: Future[list[Tensor]] | None = None

    def launch(self) -> None:
        raise NotImplementedError

    def _make_future(self) -> "Future[list[Tensor]]":
        raise NotImplementedError

    def get_future(self) -> "Future[list[Tensor]]":
        if not self.launched:
            raise RuntimeError("tutti: a coalesced call has no future until its block has ended.")
        if self._future is None:
            self._future = self._make_future()
        return self._future

    def result(self) -> list[Tensor]:
        return self.batch.results

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def _source_rank(self) -> int:
        return self.batch.source.value

    source_rank = _source_rank
    block_current_stream = synchronize


class HostWork(Work):
    _request: Request | None = None

    def launch(self) -> None:
        batch = self.batch
        self._request = batch.communicator.launch(batch.calls, batch.finish, SLICE if batch.blocking else 0)
        self.launched = True
        if self._request:
            self._request.owed_to_peers = not batch.only_receives
        else:
            batch.finish()
        if batch.blocking:
            self.wait()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._request:
            self._request.wait(seconds_in(timeout, self.limit))
        return True

    def is_completed(self) -> bool:
        return self._request.has_ended() if self._request else self.launched

    def exception(self) -> Exception | None:
        return self._request.failure if self._request and self._request.has_ended() else None

    def get_future(self) -> "Future[list[Tensor]]":
        # That caller is DDP, whose wait at the end of the pass ignores Ctrl-C. So Python waits first.
        caller = sys._getframe().f_back
        if self._request and caller and caller.f_code.co_name == "_engine_run_backward":
            torch.autograd.Variable._execution_engine.queue_callback(self._wait_quietly)
        return super().get_future()

    def _wait_quietly(self) -> None:
        with contextlib.suppress(RuntimeError):  # the future carries the error too
            self.wait()

    def _make_future(self) -> "Future[list[Tensor]]":
        ended: Future[None] = Future()
        request, results, limit = self._request, self.batch.results, self.limit

        # C++ sees an error only if a callback raised it; set_exception would reach DDP as a value.
        def outcome(_: Any) -> list[Tensor]:
            if request:
                request.wait(limit)
            return results

        def watch() -> None:
            ended.set_result(None)
            watchers.discard(threading.current_thread())

        future = ended.then(outcome)
        if self.is_completed():
            ended.set_result(None)
        else:
            # A thread each, since a callback may itself wait for a later future.
            watcher = threading.Thread(target=watch, name="tutti future", daemon=True)
            watchers.add(watcher)
            watcher.start()
        return future


class StreamWork(Work):
    """Waiting orders streams and does not hold the caller, unless it is given a timeout.

    PyTorch reuses a freed tensor's memory in the order of the stream that allocated it. So a call on another
    stream holds its tensors until the caller's stream has waited for it. `record_stream` is the fallback,
    since it delays their reuse until the CPU has seen the call end, which raises peak memory.
    """

    _held: Sequence[Tensor] = ()

    def __del__(self) -> None:
        self._release(waiter=None)

    def _release(self, waiter: Any) -> None:
        held, self._held = self._held, ()
        if held and (waiter is None or waiter != self._callers_stream):
            for buffer in held:
                buffer.record_stream(self.batch.stream)

    def launch(self) -> None:
        batch = self.batch
        self._callers_stream = torch.cuda.current_stream(batch.device)
        if batch.stream != self._callers_stream:
            batch.stream.wait_stream(self._callers_stream)
            self._held = [buffer for buffer in batch.buffers if buffer.is_cuda]
        with torch.cuda.stream(batch.stream):
            if request := batch.communicator.launch(batch.calls, lambda: None, SLICE):
                request.wait()
            batch.finish()
        self._ended = batch.stream.record_event()
        self.launched = True

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.launched:
            return True
        waiter = torch.cuda.current_stream(self.batch.device)
        waiter.wait_event(self._ended)
        self._release(waiter)
        if (seconds := seconds_in(timeout, 0)) and not poll(self.is_completed, seconds):
            raise dist.DistBackendError(f"tutti: the call timed out after {seconds:g} s.")
        self.batch.communicator.check()
        return True

    def is_completed(self) -> bool:
        return self.launched and self._ended.query()

    def exception(self) -> Exception | None:
        try:
            self.batch.communicator.check()
        except dist.DistBackendError as error:
            return error
        return None

    def _make_future(self) -> "Future[list[Tensor]]":
        self._release(waiter=None)  # nothing here learns when a future is waited for
        # The future records its own event on the stream that is current now.
        future: Future[list[Tensor]] = Future(devices=[self.batch.device])
        with torch.cuda.stream(self.batch.stream):
            future.set_result(self.batch.results)
        return future
