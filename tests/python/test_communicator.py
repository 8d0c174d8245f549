"""tutti.Communicator, which needs no PyTorch."""

import array
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tutti

from ranks import expect_ctrl_c_to_end, fork

RANKS = range(3)


def pass_id(folder, name, made):
    """Each rank gets the id from the one that passes it as `made`."""
    path = Path(folder, name)
    if made:
        path.with_suffix(".partial").write_bytes(made)
        path.with_suffix(".partial").rename(path)
    while not path.exists():
        time.sleep(0.01)
    return path.read_bytes()


def connect(rank, size, folder):
    made = tutti.Communicator.unique_id() if rank == 0 else None
    return tutti.Communicator(pass_id(folder, "id", made), rank, size, timeout=60)


def on_ranks(size):
    def decorate(test):
        def body(rank, folder):
            with connect(rank, size, folder) as comm:
                test(comm)

        return lambda: fork(size, body)

    return decorate


def values(rank, count=6, dtype=np.float32):
    return (np.arange(count) + 10 * rank).astype(dtype)


def ranks_of(comm, own):
    comm.all_gather(np.array([own]), out := np.empty(comm.size, int))
    return out.tolist()


@on_ranks(3)
def test_every_collective(comm):
    me = comm.rank
    for count in (0, 6, 300_000):
        own, everyone = values(me, count), [values(rank, count) for rank in RANKS]
        comm.broadcast(data := own.copy(), root=2)
        assert_array_equal(data, everyone[2])
        comm.all_reduce(data := own.copy())
        assert_array_equal(data, sum(everyone))
        comm.all_reduce(own, "MAX", out=data)
        assert_array_equal(data, everyone[2])
        comm.reduce(data := own.copy(), 1, "min")
        assert_array_equal(data, everyone[0] if me == 1 else own)
        comm.all_gather(own, whole := np.empty((3, count), np.float32))
        assert_array_equal(whole, everyone)
        comm.gather(own, gathered := np.empty_like(whole) if me == 1 else None, 1)
        assert me != 1 or np.array_equal(gathered, everyone)
        comm.scatter(gathered, data, 1)
        assert_array_equal(data, own)
        comm.reduce_scatter(whole, data)
        assert_array_equal(data, 3 * own)
        comm.all_to_all(own, data)
        assert_array_equal(data, np.concatenate([np.split(each, 3)[me] for each in everyone]))
        comm.barrier()


@on_ranks(3)
def test_uneven_collectives(comm):
    me = comm.rank
    comm.all_gather(values(me, me), whole := values(9, 3), counts=[0, 1, 2])
    assert whole.tolist() == [10, 20, 21]
    comm.reduce_scatter(whole, own := values(9, me), counts=[0, 1, 2])
    assert_array_equal(own, 3 * values(me, me))
    comm.all_to_all(values(me, 3), out := values(9, 3 * me), send_counts=[0, 1, 2], recv_counts=[me] * 3)
    assert out.tolist() == [[], [0, 10, 20], [1, 2, 11, 12, 21, 22]][me]


@on_ranks(3)
def test_sends_and_receives(comm):
    me = comm.rank
    comm.send_recv(values(me, 10**6), (me + 1) % 3, out := values(9, 10**6), (me - 1) % 3)
    assert_array_equal(out, values((me - 1) % 3, 10**6))
    if me == 2:
        comm.send(b"abc", 0)
        comm.send(values(me), 0, tag=7)
    if me == 0:
        out = values(9)
        assert comm.recv(out, tag=7) == 2
        assert_array_equal(out, values(2))
        text = bytearray(3)
        assert (comm.recv(text, 2), text) == (2, b"abc")


@on_ranks(2)
def test_kinds_of_arrays(comm):
    for dtype in ("i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"):
        comm.all_reduce(data := values(comm.rank, dtype=dtype))
        assert_array_equal(data, values(0, dtype=dtype) + values(1, dtype=dtype))
    for dtype in ("i2", "?", ">f4", "U3", "M8[s]", [("O", "i1"), ("b", "f8")]):
        comm.broadcast(data := values(comm.rank, dtype=dtype), 1)
        assert_array_equal(data, values(1, dtype=dtype))
    for dtype in (torch.int64, torch.bfloat16, torch.float8_e4m3fn):
        comm.all_reduce(tensor := torch.ones(2, 3).to(dtype))
        assert tensor.float().eq(2).all()
    comm.all_reduce(numbers := array.array("d", [1.5]))
    comm.all_reduce(np.float64(2), out=(scalar := np.empty(())))
    assert (numbers[0], scalar) == (3, 4)
    comm.all_reduce(flags := np.array([comm.rank == 0, False]), "or")
    assert flags.tolist() == [True, False]


@on_ranks(2)
def test_arguments_as_programs_have_them(comm):
    comm.all_gather(np.ones(1), out := np.zeros(2), counts=torch.tensor([1, 1]), stream=None)
    assert out.tolist() == [1, 1]
    assert comm.shrink(set()).size == 2
    for kind in (bytearray, lambda made: np.frombuffer(made, "u1")):
        alone = tutti.Communicator(kind(tutti.Communicator.unique_id()), 0, 1, timeout=timedelta(minutes=1))
        assert alone.size == 1


@on_ranks(2)
def test_jax_arrays_are_read_and_never_written(comm):
    import jax.numpy as jnp

    for dtype in (jnp.float32, jnp.bfloat16, jnp.float8_e5m2):
        ones = jnp.ones(4, dtype)
        comm.all_reduce(ones, out=(out := np.empty(4, dtype)))
        assert out.tolist() == [2] * 4
        with pytest.raises(ValueError, match="array is read-only"):
            comm.all_reduce(ones)


@on_ranks(2)
def test_bad_arguments_are_refused_and_leave_it_usable(comm):
    frozen = values(0)
    frozen.flags.writeable = False
    for words, call in {
        "array is read-only": lambda: comm.all_reduce(frozen),
        "out is read-only": lambda: comm.recv(b"abc", 0),
        "array is not contiguous": lambda: comm.all_reduce(values(0)[::2]),
        "out is not contiguous": lambda: comm.all_gather(torch.ones(2), torch.ones(2, 2).t()),
        "conjugate or negative": lambda: comm.all_reduce(torch.ones(1, dtype=torch.cfloat).conj()),
        "have different": lambda: comm.all_gather(values(0, 1, "i2"), values(0, 2, "u2")),
        "out and array have": lambda: comm.all_gather(values(0, 1, ">i4"), values(0, 2, ">f4")),
        "out holds Python": lambda: comm.recv(np.zeros(1, "M8[s], O"), 0),
        "-1 is not a count": lambda: comm.all_gather(values(0), values(0), counts=[-1, 7]),
        "stream must be": lambda: comm.all_reduce(values(0), stream="default"),
        "must be None or at least 0": lambda: comm.split(-2),
        "holds Python objects": lambda: comm.broadcast(np.array([{}])),
        "array is a list": lambda: comm.all_reduce([1.0]),
        "cannot reduce": lambda: comm.all_reduce(values(0, dtype=">f4")),
        'op is "mean"': lambda: comm.all_reduce(values(0), "mean"),
        "out has 6 elements, but must have 12": lambda: comm.all_gather(values(0), values(0)),
        "different types": lambda: comm.all_reduce(values(0), out=values(0, dtype="i4")),
        "3 counts for 2 ranks": lambda: comm.all_gather(values(0), values(0), counts=[2, 2, 2]),
        "5 elements do not divide": lambda: comm.all_to_all(values(0, 5), values(0, 5)),
        "^root is 2": lambda: comm.broadcast(values(0), 2),
        "needs a tag": lambda: comm.recv(values(0)),
        "id has 3 bytes": lambda: tutti.Communicator(b"abc", 0, 1),
        "timeout must be": lambda: tutti.Communicator.from_env(timeout=-1),
    }.items():
        with pytest.raises((ValueError, TypeError), match=words):
            call()
        assert ranks_of(comm, comm.rank) == [0, 1]


@on_ranks(3)
def test_split(comm):
    part = comm.split(None if comm.rank == 1 else 0, key=-comm.rank)
    assert part is None if comm.rank == 1 else ranks_of(part, comm.rank) == [2, 0]
    comm.barrier()


def test_survivors_shrink_and_take_in_a_replacement():
    def body(rank, folder):
        if rank == 3:
            with tutti.Communicator.join(pass_id(folder, "grow", None), 2, 3) as comm:
                assert ranks_of(comm, rank) == [0, 2, 3]
            return
        comm = connect(rank, 3, folder)
        if rank == 1:
            pass_id(folder, "joined 0", None)
            pass_id(folder, "joined 2", None)
            os.kill(os.getpid(), signal.SIGKILL)
        pass_id(folder, f"joined {rank}", b"yes")
        with pytest.raises(tutti.Error, match=r"rank 1 .* died") as caught:
            comm.barrier()
        assert caught.value.failed_ranks == comm.failed_ranks == [1]
        with comm.shrink(comm.failed_ranks) as smaller:
            if rank == 0:
                pass_id(folder, "grow", smaller.grow_id())
            with smaller.grow(3) as grown:
                assert ranks_of(grown, rank) == [0, 2, 3]
        comm.abort()
        assert comm.failed_ranks == [1]

    fork(4, body, [0, -signal.SIGKILL, 0, 0])


def test_ctrl_c_ends_init():
    fork(1, lambda rank, folder: expect_ctrl_c_to_end(lambda: connect(rank, 2, folder), after=0.2))


@pytest.mark.parametrize("call", [lambda comm: comm.all_reduce(values(0)), lambda comm: comm.split(0)])
def test_ctrl_c_ends_a_wait_in_which_other_threads_run_and_revokes(call):
    def body(rank, folder):
        comm = connect(rank, 2, folder)
        if rank == 0:
            expect_ctrl_c_to_end(lambda: call(comm), after=0.2)
            with pytest.raises((tutti.Error, ValueError), match="revoked"):
                comm.barrier()
        pass_id(folder, "interrupted", b"yes" if rank == 0 else None)
        assert ranks_of(comm.shrink([]), rank) == [0, 1]
        comm.abort()

    fork(2, body)


def test_ctrl_c_ends_a_close_that_waits_for_data_to_arrive(monkeypatch):
    monkeypatch.setenv("TUTTI_TRANSPORT", "tcp")

    def body(rank, folder):
        comm = connect(rank, 2, folder)
        comm.barrier()
        if rank == 0:
            comm.send(values(0, 1 << 19), 1)  # more than the receiver's socket holds
            expect_ctrl_c_to_end(comm.close, after=0.2)
        pass_id(folder, "interrupted", b"yes" if rank == 0 else None)
        comm.abort()

    fork(2, body)


@on_ranks(2)
def test_close_ends_another_threads_receive(comm):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(comm.recv, values(0), tag=1)
        time.sleep(0.1)
        comm.close()
        with pytest.raises((tutti.Error, ValueError)):
            waiting.result()
