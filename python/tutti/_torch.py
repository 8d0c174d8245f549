"""Makes the backend for torch.distributed, and puts it in Gloo's place if `tutti exec` asks for that."""

import functools
import inspect
import multiprocessing.util
import os
import sys
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from tutti._build import OLDEST, load

NAME = "tutti"
MAX_RANKS = 1024


def leave_groups() -> None:
    if load.cache_info().currsize:
        load().leave_all()


@functools.cache
def _leave_at_end_of_fork(pid: int) -> None:
    """A process that multiprocessing has forked runs no exit handlers, only its finalizers."""

    def leave() -> None:
        # multiprocessing would wait for the program's threads only afterwards, and they may make calls.
        threading._shutdown()  # type: ignore[attr-defined]
        leave_groups()

    is_spawned = isinstance(multiprocessing.current_process(), multiprocessing.get_context("spawn").Process)
    if multiprocessing.parent_process() and not is_spawned:
        multiprocessing.util.Finalize(None, leave, exitpriority=0)


def ProcessGroupTutti(
    store: dist.Store, rank: int, size: int, timeout: timedelta = dist.default_pg_timeout, **options: Any
) -> Any:
    """Makes a backend as ProcessGroupGloo does, for a layer that builds its own groups, such as torchft."""
    _leave_at_end_of_fork(os.getpid())
    return load().ProcessGroupTutti(store, rank, size, timeout, **options)


@functools.cache
def _serve_both_devices_after_shrink() -> None:
    """PyTorch gives a shrunk group one kind of tensor: that of its device_id, or else the CPU's."""
    make_group = c10d._create_shrunk_process_group

    @functools.wraps(make_group)
    def make_group_for_both(backend: Any, *arguments: Any) -> Any:
        group = make_group(backend, *arguments)
        if backend.name() == NAME:
            for device in ("cpu", "cuda"):
                group._register_backend(torch.device(device), group.BackendType.CUSTOM, backend)
            group._set_default_backend(group.BackendType.CUSTOM)
        return group

    c10d._create_shrunk_process_group = make_group_for_both


def create(group: Any, _options: Any) -> Any:
    _serve_both_devices_after_shrink()
    return ProcessGroupTutti(
        *(group.store, group.group_rank, group.group_size, group.timeout),
        name=group.group_id,
        global_ranks=group.global_ranks_in_group,
        enable_reconfigure=getattr(group, "enable_reconfigure", False),
    )


def failed_ranks(group: Any = None) -> list[int]:
    """The group's ranks that have died, been cut off or left while needed, as shrink_group takes them."""
    group = group or dist.group.WORLD
    is_backend = not isinstance(group, dist.ProcessGroup)
    for backend in [group] if is_backend else map(group._get_backend, group._device_types):
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if backend.name() == NAME:
            return list(backend.failed_ranks())
    raise ValueError("tutti: the group does not run on Tutti.")


@functools.cache
def _say_once(text: str) -> None:
    print(f"tutti: {text}", file=sys.stderr)


@functools.cache
def replace_gloo() -> None:
    """Wraps the one function through which PyTorch makes every group."""
    make_group = c10d._new_process_group_helper
    signature = inspect.signature(make_group)

    @functools.wraps(make_group)
    def make_group_on_tutti(*arguments: Any, **keywords: Any) -> Any:
        call = signature.bind(*arguments, **keywords)
        given = call.arguments["backend"]
        backends = c10d.BackendConfig(given).get_device_backend_map()
        if "gloo" not in backends.values() or call.arguments["group_size"] > MAX_RANKS:
            return make_group(*arguments, **keywords)
        is_first = (dist.get_rank() if dist.is_initialized() else call.arguments["group_rank"]) == 0
        if torch.__version__ < OLDEST:
            if is_first:
                _say_once(f"Gloo's groups stay on Gloo, since Tutti needs PyTorch {OLDEST} or newer.")
            return make_group(*arguments, **keywords)
        if is_first:
            _say_once("running Gloo's groups on Tutti. To keep Gloo: tutti exec --keep-gloo")
        call.arguments["backend"] = dist.Backend(
            NAME
            if given == "gloo"
            else ",".join(f"{device}:{NAME if name == 'gloo' else name}" for device, name in backends.items())
        )
        # A GPU job's Gloo groups are meant for CPU tensors, so they should take no GPU memory at their start.
        device = call.arguments.get("device_id")
        if device and backends.get(device.type) == "gloo":
            call.arguments["device_id"] = None
        group, store = make_group(*call.args, **call.kwargs)
        if group in c10d._world.pg_map:
            group.bound_device_id = device
            # The script may compare these with the name that it gave.
            c10d._world.pg_map[group] = (given, store)
            c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(given))
        return group, store

    c10d._new_process_group_helper = make_group_on_tutti
