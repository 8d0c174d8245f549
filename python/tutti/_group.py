"""The objects that PyTorch asks for, in the shapes that its versions from 2.11 on accept."""

import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import FrameType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend as TorchBackend

from tutti._collectives import Collectives, Tensors
from tutti._member import CPU, Member
from tutti._work import Work

NAME = "tutti"
DEVICES = (CPU, torch.device("cuda"))
HAS_PYTHON_BACKENDS = torch.__version__ >= (2, 14)


def create(store: dist.Store, rank: int, size: int, timeout: timedelta) -> "Group | Backend":
    if torch.__version__ < (2, 11):
        raise RuntimeError(f"tutti: the backend needs PyTorch 2.11 or newer, not {torch.__version__}.")
    # PyTorch passes on neither the group's device nor its other backends, so they are read from the caller.
    caller = _frame_of("_new_process_group_helper")
    config, device = (caller.f_locals[name] if caller else None for name in ("backend_config", "device_id"))
    backends = config.get_device_backend_map() if config else {}
    # A group would take the place of the other backends in "cpu:gloo,cuda:tutti".
    alone = set(backends.values()) <= {NAME}
    if not alone and not HAS_PYTHON_BACKENDS:
        raise ValueError(f'tutti: "{config}" needs PyTorch 2.14. Use "tutti", which serves both devices.')
    member = Member(store, rank, size, timeout)
    if alone:
        return Group(member, device)
    if device and backends.get(device.type) == NAME:
        member.connect_unless_cpu(device)
    return Backend(member)


def _frame_of(function: str) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame


class Lifecycle(Collectives):
    def getBackendName(self) -> str:
        return NAME

    def shutdown(self) -> None:
        self.member.shutdown()

    def abort(self) -> None:
        self.member.abort()

    def set_timeout(self, timeout: timedelta) -> None:
        self.member.set_timeout(timeout)


class Backend(Lifecycle, TorchBackend):
    """Takes the calls that go through PyTorch's dispatcher, which is slower than a group's direct ones."""

    # The inherited properties would call themselves.
    supports_coalescing = True
    supports_splitting = supports_shrinking = supports_reconfigure = False
    supports_window = supports_abort_hooks = supports_time_estimate = _supports_time_estimate = False
    options = None

    def __init__(self, member: Member) -> None:
        TorchBackend.__init__(self, member.rank, member.size)
        self.member = member

    def start_coalescing(self) -> None:
        self.member.start_coalescing()

    def end_coalescing(self) -> Work:
        return self.member.end_coalescing()


class Capabilities:
    """What PyTorch's Python code asks of a group's backend for one device."""

    supports_splitting = True
    supports_shrinking = supports_time_estimate = _supports_time_estimate = False

    def __init__(self, member: Member, device: torch.device) -> None:
        self._member = member
        # Host transfers never block each other, so a batch of them gives a work each, as with Gloo.
        self.supports_coalescing = device.type == "cuda"

    @property
    def options(self) -> Any:
        return SimpleNamespace(backend=NAME, _timeout=self._member.timeout)  # PyTorch's own cannot be copied

    def name(self) -> str:
        return NAME

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def eager_connect_single_device(self, device: torch.device) -> None:
        self._member.connect_unless_cpu(device)

    def perform_nocolor_split(self, device: torch.device) -> None:
        """A new group is made by its members alone."""

    def _set_sequence_number_for_group(self) -> None:
        """The library numbers the calls."""


class Group(Lifecycle, dist.ProcessGroup):
    def __init__(self, member: Member, device: torch.device | None) -> None:
        dist.ProcessGroup.__init__(self, member.rank, member.size)
        self.member = member
        self.bound_device_id = device  # which PyTorch hands down to subgroups
        self._name = self._description = ""
        self._transfers_to_come = 0
        if HAS_PYTHON_BACKENDS:
            self._backend = Backend(member)
            self._set_default_backend(self.BackendType.CUSTOM)
            for device in DEVICES:
                self._register_backend(device, self.BackendType.CUSTOM, self._backend)

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self.member.store

    @property
    def _device_types(self) -> list[torch.device]:
        return list(DEVICES)

    def _get_backend(self, device: torch.device) -> Capabilities:
        return Capabilities(self.member, torch.device(device))

    def _start_coalescing(self, device: torch.device) -> None:
        self.member.start_coalescing()

    def _end_coalescing(self, device: torch.device) -> Work:
        return self.member.end_coalescing()

    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing

    def split_group(
        self, ranks: Sequence[int], timeout: timedelta, group_name: str, group_desc: str | None, **_: Any
    ) -> "Group | None":
        member = self.member
        if member.rank not in ranks:
            return None
        store = dist.PrefixStore(f"{group_name}/", member.store)
        device = self.bound_device_id
        group = Group(Member(store, list(ranks).index(member.rank), len(ranks), timeout), device)
        if device:
            group.member.connect_unless_cpu(device)
        group.setGroupName(group_name)
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Any:
        return self._transfer(super().send, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Any:
        return self._transfer(super().recv, tensors, peer, tag)

    def _transfer(self, start: Callable[..., Work], tensors: Tensors, peer: int, tag: int) -> Work | None:
        """Coalesces a batch_isend_irecv where PyTorch does not, as it does not for a subclass before 2.14.

        One after another on a stream, two ranks' sends to each other would wait for ever.
        """
        member = self.member
        wanted = not member.coalescing and self._get_backend(tensors[0].device).supports_coalescing
        if wanted and (batch := _frame_of("batch_isend_irecv")):
            self._transfers_to_come = len(batch.f_locals["p2p_op_list"])
            member.start_coalescing()
        if not self._transfers_to_come:
            return start(tensors, peer, tag)
        try:
            start(tensors, peer, tag)
        except BaseException:
            self._transfers_to_come = 0
            member.cancel_coalescing()
            raise
        self._transfers_to_come -= 1
        return None if self._transfers_to_come else member.end_coalescing()
