"""Runs a test's body on several ranks. They are forked, as importing torch takes seconds."""

import faulthandler
import functools
import multiprocessing
import os
import signal
import tempfile
import threading
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # loaded here once, or else by each rank
import torch.distributed as dist
import torch.distributed.tensor

import standin

if standin.IS_LOADED:
    standin.replace_kernels()

PATIENCE = 120  # seconds, after which a rank shows where it is stuck and ends
# Without NVIDIA's management library, counting the stand-in's GPUs would make CUDA unusable after a fork.
NO_GPU = pytest.mark.skipif(not (standin.IS_LOADED or torch.cuda.device_count()), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]


def fork(ranks, body, exit_codes=None):
    """Calls body(rank, folder) in a process for each rank."""

    def watched(rank, folder):
        faulthandler.dump_traceback_later(PATIENCE, exit=True, file=2)
        body(rank, folder)

    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        processes = [context.Process(target=watched, args=(rank, folder)) for rank in range(ranks)]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join()
            assert [process.exitcode for process in processes] == (exit_codes or [0] * ranks)
        finally:
            for process in processes:
                process.kill()


def join(rank, ranks, folder, backend="tutti", **options):
    store = dist.FileStore(f"{folder}/store", ranks)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=60), **options
    )
    return store


def on_ranks(ranks, exit_codes=None):
    """Runs the test in a group. If it has a `device`, that becomes the default one."""

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            def body(rank, folder):
                if arguments.get("device") == "cuda":
                    torch.cuda.set_device(rank % torch.cuda.device_count())
                    torch.set_default_device("cuda")
                join(rank, ranks, folder)
                test(**arguments)
                if dist.is_initialized():
                    dist.destroy_process_group()

            fork(ranks, body, exit_codes)

        return run

    return decorate


def on_each_device(ranks):
    return lambda test: pytest.mark.parametrize("device", DEVICES)(on_ranks(ranks)(test))


def meet(name):
    """A barrier outside Tutti."""
    store = dist.distributed_c10d._get_default_store()
    store.set(f"{name}/{dist.get_rank()}", "")
    store.wait([f"{name}/{rank}" for rank in range(dist.get_world_size())])


def expect_ctrl_c_to_end(call, after):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
        call()


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_stride=False)
