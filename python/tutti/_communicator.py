"""A communicator and its calls in progress. No wait stays in C for long, so that Ctrl-C works."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from ctypes import byref, c_int, c_void_p
from typing import Any

from torch.distributed import DistBackendError, Store

from tutti._library import IN_PROGRESS, INT_MAX, Config, UniqueId, check, last_error, library

SLICE = 0.05  # seconds

Call = tuple[Callable[..., int], tuple[Any, ...]]


def poll(done: Callable[[], bool], seconds: float = math.inf) -> bool:
    start = time.monotonic()
    while not done():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(min(0.0002 + waited / 8, SLICE))
    return True


class Request:
    """Host calls that go on in the background. It owns their buffers, through `finish`."""

    def __init__(self, handle: int, finish: Callable[[], object], underway: set["Request"]) -> None:
        self._handle = handle
        self._finish: Callable[[], object] | None = finish
        self._underway = underway
        self._lock = threading.Lock()
        self._free = library.tuttiRequestFree  # the module may be gone before this object
        self.failure: Exception | None = None
        self.owed_to_peers = False  # whether leaving must wait for it

    def __del__(self) -> None:
        self._free(self._handle)

    def has_ended(self, seconds: float = 0) -> bool:
        result = library.tuttiRequestWait(self._handle, seconds)
        if result == IN_PROGRESS:
            return False
        with self._lock:
            if self._finish:
                try:
                    check(result)
                    self._finish()
                except RuntimeError as error:
                    self.failure = error
                self._finish = None
                self._underway.discard(self)
        return True

    def wait(self, seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        try:
            while not self.has_ended(max(0, min(SLICE, deadline - time.monotonic()))):
                if time.monotonic() >= deadline:
                    raise DistBackendError(
                        f"tutti: the call timed out after {seconds:g} s. A peer has not made it yet."
                    )
        finally:
            self.owed_to_peers = False
        if self.failure:
            raise self.failure


def _share_id(store: Store, key: str, rank: int, size: int, timeout: float) -> UniqueId:
    """Each rank takes its own copy out of the store, so a later group of the same name finds none."""
    if rank == 0:
        unique_id = UniqueId()
        check(library.tuttiGetUniqueId(byref(unique_id)))
        for peer in range(1, size):
            store.set(f"{key}/{peer}", bytes(unique_id))
        return unique_id
    key = f"{key}/{rank}"
    if not poll(lambda: store.check([key]), timeout):
        raise DistBackendError(f"tutti: init: rank 0 has not come after {timeout:g} s.")
    unique_id = UniqueId.from_buffer_copy(store.get(key))
    store.delete_key(key)
    return unique_id


class Communicator:
    def __init__(self, store: Store, rank: int, size: int, device: int, timeout: float) -> None:
        self._lock = threading.Lock()  # one thread at a time may issue calls
        self._new_request = c_void_p()
        self._new_request_address = byref(self._new_request)
        self._underway: set[Request] = set()
        self._launches_until_sweep = 0
        self.handle = c_void_p()

        key = f"tutti/{'host' if device < 0 else 'gpu'}"
        milliseconds = math.ceil(timeout * 1000) if timeout * 1000 <= INT_MAX else 0
        config = Config(blocking=0, device=device, timeoutMs=milliseconds)
        try:
            unique_id = _share_id(store, key, rank, size, timeout)
            check(library.tuttiCommInitRankConfig(byref(self.handle), size, unique_id, rank, byref(config)))
            poll(self.check)
        except BaseException:
            library.tuttiCommAbort(self.handle)
            for peer in range(1, size) if rank == 0 else ():
                store.delete_key(f"{key}/{peer}")
            raise

    def check(self) -> bool:
        """Raises the error that has failed the communicator. Returns False while it is busy."""
        state = c_int()
        check(library.tuttiCommGetAsyncError(self.handle, byref(state)))
        return check(state.value)

    def launch(self, calls: Iterable[Call], finish: Callable[[], object], seconds: float) -> Request | None:
        """Runs the calls as one group for at most `seconds`. If that ends them, `finish` is not called."""
        if self._underway:
            self._launches_until_sweep -= 1
            if self._launches_until_sweep <= 0:
                self._sweep()
        request = None
        with self._lock:
            try:
                try:
                    library.tuttiGroupStart()
                    for function, arguments in calls:
                        function(*arguments)  # the group's end repeats any error
                finally:
                    result = library.tuttiGroupEndAsync(self._new_request_address, seconds)
            finally:
                # Ctrl-C lands here most often, and the buffers must outlive it.
                if handle := self._new_request.value:
                    self._new_request.value = None
                    request = Request(handle, finish, self._underway)
                    self._underway.add(request)
        if result:
            raise last_error()
        return request

    def _sweep(self) -> None:
        """Lets go of the buffers of ended calls that nobody has waited for."""
        for request in self._underway.copy():
            request.has_ended()
        self._launches_until_sweep = len(self._underway)  # so that a launch costs one test on average

    def deliver(self) -> None:
        """Ends the calls that peers need. Receives, and calls whose wait was given up, are left."""
        for request in self._underway.copy():
            if request.owed_to_peers:
                request.wait()

    def finalize(self) -> bool:
        """Refuses new calls. False if some, kernels included, are still in progress."""
        return check(library.tuttiCommFinalize(self.handle))

    def close(self) -> None:
        """Waits until what was sent has arrived. If a call is in progress, `abort` must follow."""
        self._sweep()
        if self._underway:
            self.leave(wait=True)
        else:
            check(library.tuttiCommDestroy(self.handle))

    def leave(self, wait: bool) -> None:
        """Tells the peers that nothing more will come."""
        check(library.tuttiCommLeave(self.handle, wait))

    def abort(self) -> None:
        library.tuttiCommAbort(self.handle)
        for request in self._underway.copy():
            request.has_ended(-1)
