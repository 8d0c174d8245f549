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

NAME = "tutti"
MAX_RANKS = 1024


@functools.cache
def _leave_at_exit(pid: int) -> None:
    from tutti._build import load

    def leave() -> None:
        # multiprocessing would wait for the program's threads only afterwards, and they may make calls.
        threading._shutdown()  # type: ignore[attr-defined]
        load().leave_all()

    # Unlike atexit, this also runs in a process that multiprocessing has forked.
    multiprocessing.util.Finalize(None, leave, exitpriority=0)


def ProcessGroupTutti(
    store: dist.Store, rank: int, size: int, timeout: timedelta = dist.default_pg_timeout, **options: Any
) -> Any:
    """Makes a backend as ProcessGroupGloo does, for a layer that builds its own groups, such as torchft."""
    from tutti._build import load

    _leave_at_exit(os.getpid())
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


def failed_ranks(group: dist.ProcessGroup | None = None) -> list[int]:
    """The group's ranks that have died, been cut off or left while needed, as shrink_group takes them."""
    group = group or dist.group.WORLD
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if backend.name() == NAME:
            return list(backend.failed_ranks())
    raise ValueError("tutti: the group does not run on Tutti.")


@functools.cache
def _say_gloo_is_replaced() -> None:
    print("tutti: running Gloo's groups on Tutti. To keep Gloo: tutti exec --keep-gloo", file=sys.stderr)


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
        call.arguments["backend"] = dist.Backend(
            NAME
            if given == "gloo"
            else ",".join(f"{device}:{NAME if name == 'gloo' else name}" for device, name in backends.items())
        )
        if (dist.get_rank() if dist.is_initialized() else call.arguments["group_rank"]) == 0:
            _say_gloo_is_replaced()
        group, store = make_group(*call.args, **call.kwargs)
        # The script may compare dist.get_backend() with the name that it gave.
        if group in c10d._world.pg_map:
            c10d._world.pg_map[group] = (given, store)
        return group, store

    c10d._new_process_group_helper = make_group_on_tutti
