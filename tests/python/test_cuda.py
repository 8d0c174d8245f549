"""What is particular to CUDA tensors: the order of streams, the life of memory, and failures."""

import os
import signal
import time
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import tutti
from tutti import _torch

from ranks import NO_GPU, meet, on_ranks, same

pytestmark = [NO_GPU, pytest.mark.parametrize("device", ["cuda"])]


def filled(value):
    return torch.full((1 << 12,), float(value))


def connected(group=None):
    """A first call connects the GPUs and loads the kernel, for which all ranks must be there."""
    dist.all_reduce(filled(0), group=group)
    torch.cuda.synchronize()
    return group


def go_second():
    """Lets rank 0 do all that it does before its own meet("first") first."""
    if dist.get_rank() != 0:
        meet("first")


def went_first():
    if dist.get_rank() == 0:
        meet("first")


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks(2)
def test_a_call_follows_what_the_current_stream_holds(device, async_op):
    slow = connected(dist.new_group())
    connected()
    tensor, given = filled(1), filled(10)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        if dist.get_rank() == 0:
            dist.recv(tensor, 1, slow)
            work = dist.all_reduce(tensor, async_op=async_op)
        else:
            work = dist.all_reduce(tensor, async_op=True)
            time.sleep(0.2)  # lets a call that is out of order end
            dist.send(given, 0, slow)
        if work:
            work.wait()
        same(tensor, filled(11))


@pytest.mark.parametrize("by_future", [False, True])
@on_ranks(2)
def test_a_wait_holds_the_current_stream_and_not_the_caller(device, by_future):
    connected()
    tensor, result = filled(1), filled(0)
    go_second()
    work = dist.all_reduce(tensor, async_op=True)
    (work.get_future() if by_future else work).wait()
    result.copy_(tensor)
    assert dist.get_rank() or not work.is_completed()
    went_first()
    same(result, filled(2))
    assert work.is_completed()


@on_ranks(2)
def test_a_wait_with_a_timeout_can_be_taken_up_again(device):
    connected()
    tensor = filled(1)
    go_second()
    work = dist.all_reduce(tensor, async_op=True)
    if dist.get_rank() == 0:
        with pytest.raises(dist.DistBackendError, match="The call goes on"):
            work.wait(timedelta(seconds=0.05))
    went_first()
    work.wait(timedelta(seconds=60))
    same(tensor, filled(2))


@pytest.mark.parametrize("waiter", ["its caller", "nobody", "another stream"])
@on_ranks(2)
def test_an_inputs_memory_is_reused_only_when_that_is_safe(device, waiter):
    def is_reused():
        return any(each.data_ptr() == address for each in [torch.empty(1 << 12) for _ in range(8)])

    connected()
    output, other = torch.cat([filled(0)] * 2), torch.cuda.Stream()
    address = (given := filled(dist.get_rank())).data_ptr()
    go_second()
    work = dist.all_gather_into_tensor(output, given, async_op=True)
    del given
    assert not is_reused()
    if waiter != "nobody":
        with torch.cuda.stream(other if waiter == "another stream" else None):
            work.wait()
    del work
    assert dist.get_rank() or is_reused() == (waiter == "its caller")
    went_first()
    torch.cuda.synchronize()
    same(output, torch.cat([filled(0), filled(1)]))


@on_ranks(2)
def test_pinned_tensors_are_host_memory(device):
    connected()
    dist.all_reduce(pinned := torch.ones(1 << 20, device="cpu").pin_memory())
    assert pinned.eq(2).all()


@on_ranks(2)
def test_a_barrier_completes_earlier_calls(device):
    connected()
    time.sleep(0.2 * dist.get_rank())
    work = dist.all_reduce(filled(1), async_op=True)
    dist.barrier()
    assert work.is_completed()


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("use", ["read", "save"])
@on_ranks(3, exit_codes=[0, 0, -signal.SIGKILL])
def test_a_failed_calls_result_is_never_used_and_the_survivors_go_on(device, async_op, use, tmp_path):
    connected()
    tensor, used, path = filled(1), [], tmp_path / str(dist.get_rank())
    if dist.get_rank() == 2:
        meet("enqueued")
        os.kill(os.getpid(), signal.SIGKILL)
    if work := dist.all_reduce(tensor, async_op=async_op):
        work.wait()
    with pytest.raises(dist.DistBackendError, match=r"rank 2 .* Failed ranks: \[2\]"):
        meet("enqueued")
        used.append(tensor.tolist() if use == "read" else torch.save(tensor, path))
    assert not used
    with pytest.raises((RuntimeError, FileNotFoundError)):
        torch.load(path)
    dist.shrink_group([2], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    dist.all_reduce(tensor := filled(1))
    dist.all_reduce(on_host := tensor.cpu())
    same(on_host, filled(4).cpu())


@on_ranks(2, exit_codes=[0, -signal.SIGKILL])
def test_a_failure_between_calls_is_raised_only_by_the_next_call(device):
    connected()
    meet("idle")
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    while not tutti.failed_ranks():
        time.sleep(0.01)
    time.sleep(0.3)  # an exception here would cut a checkpoint short
    with pytest.raises(dist.DistBackendError, match=r"Failed ranks: \[1\]"):
        dist.all_reduce(tensor := filled(1))
        tensor.tolist()
    dist.group.WORLD.abort()


@on_ranks(2)
def test_a_kernel_times_out_by_the_groups_timeout(device):
    group = connected(dist.new_group())
    if dist.get_rank() == 0:
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.3), group)
        with pytest.raises(dist.DistBackendError, match=r"rank 1 .* timeout"):
            dist.all_reduce(tensor := filled(1), group=group)
            tensor.tolist()
    meet("failed")
    group.abort()


@on_ranks(2)
def test_ranks_that_disagree_get_an_error(device):
    connected()
    with pytest.raises(dist.DistBackendError, match="count"):
        dist.all_reduce(tensor := torch.ones(8 + dist.get_rank()))
        tensor.tolist()


def captured(tensor):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True).wait()
    return graph


@on_ranks(2, exit_codes=[0, -signal.SIGKILL])
def test_a_graph_replays_its_calls_and_raises_if_one_fails(device):
    connected()
    graph = captured(tensor := filled(1))
    for expected in (4, 16):
        graph.replay()
        same(tensor, filled(expected))
    meet("replayed")
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match=r"Failed ranks: \[1\]"):
        graph.replay()
        tensor.tolist()
    dist.group.WORLD.abort()


@on_ranks(2)
def test_the_communicator_takes_gpu_arrays(device):
    dist.broadcast_object_list(made := [tutti.Communicator.unique_id()], device=torch.device("cpu"))
    with tutti.Communicator(made[0], dist.get_rank(), 2, device=torch.cuda.current_device()) as comm:
        comm.all_reduce(tensor := filled(1 + comm.rank))
        same(tensor, filled(3))
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            comm.all_gather(own := filled(comm.rank), out := torch.empty(2, len(own)), stream=stream)
            same(out, torch.stack([filled(0), filled(1)]))
        comm.check()


@on_ranks(2)
def test_a_group_in_place_of_gloo_connects_no_gpu_at_its_start(device):
    _torch.replace_gloo()
    gpu = torch.device("cuda", torch.cuda.current_device())
    with mock.patch.object(torch._C._distributed_c10d.Backend, "eager_connect_single_device") as connect:
        assert dist.new_group(backend="gloo", device_id=gpu).bound_device_id == gpu
        connect.assert_not_called()
        dist.new_group(backend="tutti", device_id=gpu)
        connect.assert_called_once()
