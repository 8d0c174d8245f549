"""PyTorch's own tools see the backend's calls, and its promises about order hold."""

import os
import pickle
import queue
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._tools.fake_collectives
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.two_tensor import TwoTensor

import tutti

from ranks import fork, join, meet, on_ranks, same

HAS_HOOKS = pytest.mark.skipif(torch.__version__ < (2, 16), reason="this PyTorch has no hooks for backends")


def total(group=None):
    dist.all_reduce(tensor := torch.ones(1), group=group)
    return tensor.item()


@on_ranks(2)
def test_compiled_ddp_in_either_order():
    for model in (
        torch.compile(DistributedDataParallel(nn.Linear(4, 4)), backend="eager"),
        DistributedDataParallel(torch.compile(nn.Linear(4, 4), backend="eager")),
    ):
        for _ in range(3):
            model.zero_grad()
            model(torch.full((4,), float(dist.get_rank()))).sum().backward()
            same(next(model.parameters()).grad, torch.full((4, 4), 0.5))


@on_ranks(2)
def test_a_traced_graph_has_the_collective_and_a_dry_run_moves_nothing():
    def step(tensor):
        dist.all_reduce(tensor := tensor + 1)
        return tensor

    assert "allreduce" in make_fx(step)(torch.ones(2)).code
    for mode in (torch.device("meta"), FakeTensorMode()) if dist.get_rank() == 0 else ():
        with mode:
            step(torch.ones(2))
    assert total() == 2


@on_ranks(2)
def test_the_profiler_has_each_call():
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(3, 5), async_op=True).wait()
        dist.barrier()
    shapes = {event.name: event.input_shapes for event in profile.events()}
    assert shapes["tutti:all_reduce"] == [[3, 5]]
    assert "tutti:barrier" in shapes


@HAS_HOOKS
@on_ranks(2)
def test_the_flight_recorder_tells_a_call_that_hangs_from_one_that_has_ended():
    def states():
        trace = pickle.loads(torch._C._distributed_c10d._dump_fr_trace(backend="tutti"))
        return [entry["state"] for entry in trace["entries"]]

    total()
    if dist.get_rank() == 0:
        work = dist.barrier(async_op=True)
        assert states() == ["completed", "scheduled"]
        meet("looked")
        work.wait()
    else:
        meet("looked")
        dist.barrier()


@on_ranks(2)
def test_debug_mode_compares_shapes():
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    group = dist.new_group()
    assert (total(group), tutti.failed_ranks(group)) == (2, [])
    with pytest.raises(RuntimeError, match="mismatch"):
        dist.all_reduce(torch.ones((2, 3) if dist.get_rank() else (3, 2)), group=group)


@HAS_HOOKS
@on_ranks(2)
def test_the_nan_check_stops_a_call_before_it_starts():
    os.environ["TORCH_DIST_NAN_CHECK"] = "1"
    group = dist.new_group()
    if dist.get_rank() == 0:
        with pytest.raises(RuntimeError, match="NaN"):
            dist.all_reduce(torch.tensor([torch.nan]), group=group)
    assert total(group) == 2


@on_ranks(2)
def test_subclasses_and_function_transforms():
    dist.all_reduce(weight := nn.Parameter(torch.ones(1)))
    dist.all_reduce(pair := TwoTensor(torch.ones(1), torch.full((1,), 2.0)))
    assert (weight.item(), pair.a.item(), pair.b.item()) == (2, 2, 4)

    def loss(tensor):
        dist.all_reduce(scale := torch.ones(()))
        return tensor * scale

    assert torch.func.grad(loss)(torch.ones(())) == 2


@on_ranks(2)
def test_a_barrier_completes_earlier_calls():
    time.sleep(0.1 * dist.get_rank())
    dist.all_gather(blocks := [torch.zeros(1), torch.zeros(1)], torch.ones(1), async_op=True)
    dist.barrier()
    assert torch.cat(blocks).tolist() == [1, 1]


@on_ranks(2)
def test_callbacks_and_their_calls_keep_their_order_whichever_rank_is_late():
    ran, futures = [], []

    def gather_again(index):
        ran.append(index)
        dist.all_gather_into_tensor(indices := torch.empty(2), torch.tensor([index + 0.5]))
        return indices.tolist()

    for index in range(100):
        time.sleep(random.SystemRandom().choice([0, 0, 0.002]))
        work = dist.all_reduce(torch.ones(2), async_op=True)
        futures.append(work.get_future().then(lambda _, index=index: gather_again(index)))
    assert [future.wait() for future in futures] == [[index + 0.5] * 2 for index in range(100)]
    assert ran == list(range(100))


@on_ranks(2)
def test_a_future_is_done_once_its_work_has_been_waited_for():
    for _ in range(200):
        time.sleep(0.001 * dist.get_rank())
        (work := dist.all_reduce(torch.ones(1), async_op=True)).wait()
        assert work.get_future().done()


@on_ranks(2)
def test_the_callback_of_a_result_may_make_a_call():
    works = queue.Queue()
    for _ in range(200):
        time.sleep(0.0005 * dist.get_rank())
        result = dist.barrier(async_op=True).get_future_result()
        result.then(lambda _: works.put(dist.barrier(async_op=True)))
    for _ in range(200):
        works.get().wait()


@on_ranks(2)
def test_a_callback_that_waits_for_a_later_call_gets_a_timeout():
    if dist.get_rank() == 0:
        later, options = queue.Queue(), dist.AllreduceOptions()
        options.timeout = timedelta(seconds=0.1)
        entered = threading.Event()
        first = dist.barrier(async_op=True).get_future().then(lambda _: (entered.set(), later.get().wait()))
        meet("attached")
        entered.wait()
        meet("entered")
        later.put(dist.group.WORLD.allreduce([torch.ones(1)], options).get_future())
        with pytest.raises(RuntimeError, match="must not wait for a later call"):
            first.wait()
    else:
        meet("attached")
        dist.barrier()
        meet("entered")
        with pytest.raises(dist.DistBackendError, match="rank 0"):
            total()
    meet("failed")
    dist.group.WORLD.abort()


def test_the_exit_waits_for_a_slow_callback(tmp_path):
    def body(rank, folder):
        join(rank, 2, folder)
        if rank == 0:
            future = dist.irecv(torch.ones(1), 1).get_future()
            future.then(lambda _: (time.sleep(1.5), (tmp_path / "saved").touch()))
        meet("attached")

    fork(2, body)
    assert (tmp_path / "saved").exists()


@on_ranks(2)
def test_an_abort_does_not_wait_for_ever_for_a_callback():
    entered, aborted = threading.Event(), threading.Event()
    if dist.get_rank() == 0:
        future = dist.barrier(async_op=True).get_future().then(lambda _: (entered.set(), aborted.wait()))
        meet("attached")
        entered.wait()
        meet("entered")
        dist.group.WORLD.abort()
        aborted.set()
        future.wait()
    else:
        meet("attached")
        dist.barrier()
        meet("entered")
        dist.group.WORLD.abort()


@on_ranks(2)
def test_a_hooks_call_may_outlast_the_backward_pass():
    futures, weight = [], torch.ones(1, requires_grad=True)
    weight.register_hook(lambda _: futures.append(dist.all_reduce(torch.ones(1), async_op=True).get_future()))
    for turn in range(2):
        if turn == dist.get_rank():
            weight.sum().backward()
        meet(f"turn {turn}")
    assert futures[0].wait()[0] == 2


def test_ranks_may_be_threads():
    def join_and_sum(store, rank):
        backend = tutti.ProcessGroupTutti(store, rank, 3, timedelta(seconds=60))
        backend.allreduce([tensor := torch.ones(1)]).wait()
        return tensor.item(), tutti.failed_ranks(backend)

    def body(*_):
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(join_and_sum, [dist.HashStore()] * 3, range(3))) == [(3, [])] * 3

    fork(1, body)


@on_ranks(2)
def test_powersgd_gives_all_ranks_the_same_gradients():
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Sequential(*[nn.Linear(64, 64) for _ in range(4)]), bucket_cap_mb=0.01)
    model.register_comm_hook(
        powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook
    )
    torch.manual_seed(dist.get_rank())
    for _ in range(20):
        model.zero_grad()
        model(torch.randn(8, 64)).square().sum().backward()
        own = torch.cat([weight.grad.flatten() for weight in model.parameters()])
        dist.broadcast(first := own.clone(), 0)
        same(own, first)


@on_ranks(2)
def test_a_signal_handler_may_make_a_call_while_another_waits():
    flag = torch.tensor([1 - dist.get_rank()])

    def tell_the_others(*_):
        meet("in the handler")
        dist.broadcast(flag, 0)

    if dist.get_rank() == 0:
        work = dist.all_reduce(torch.ones(1), async_op=True)
        signal.signal(signal.SIGALRM, tell_the_others)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        work.wait()
    else:
        meet("in the handler")
        assert total() == 2
        dist.broadcast(flag, 0)
    assert flag == 1


@on_ranks(2)
def test_an_output_may_lie_anywhere_in_the_input():
    whole = torch.arange(4.0)
    dist.reduce_scatter_tensor(whole[:2], whole)
    assert whole[:2].tolist() == [[0, 2], [4, 6]][dist.get_rank()]


@on_ranks(2)
def test_only_a_call_that_somebody_waits_for_times_out():
    group = dist.new_group()
    group.set_timeout(timedelta(seconds=0.1))
    if dist.get_rank() == 0:
        work = dist.irecv(message := torch.zeros(1), 1, group=group)
        time.sleep(0.8)
        meet("slept")
        work.wait(timedelta(seconds=60))
        assert message == 1
        with pytest.raises(RuntimeError, match="waiting for rank 1"):
            dist.barrier(group, async_op=True).get_future().wait()
    else:
        meet("slept")
        dist.isend(torch.ones(1), 0, group=group).wait(timedelta(seconds=60))
    meet("failed")
    group.abort()


@on_ranks(2)
def test_a_call_may_have_its_own_timeout():
    if dist.get_rank() == 0:
        options = dist.AllreduceOptions()
        options.timeout = timedelta(seconds=0.1)
        with pytest.raises(dist.DistBackendError, match=r"waiting for rank 1 .* gave up after \d\.\d+ s"):
            dist.group.WORLD.allreduce([torch.ones(1)], options).wait()
    meet("failed")
    dist.group.WORLD.abort()


@on_ranks(4, exit_codes=[0, 0, 0, -signal.SIGKILL])
def test_errors_have_global_ranks_and_the_survivors_can_shrink():
    pair = dist.new_group([2, 3], group_desc="pair")
    meet("ready")
    if dist.get_rank() == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    if dist.get_rank() == 2:
        with pytest.raises(
            dist.DistBackendError, match=r"\(pair\): .*rank 3 .* dist.shrink_group.* Failed ranks: \[3\]"
        ):
            total(pair)
    with pytest.raises(dist.DistBackendError, match=r"Failed ranks: \[3\]"):
        total()
    dist.shrink_group(tutti.failed_ranks(), shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    assert (dist.get_world_size(), total()) == (3, 3)


@HAS_HOOKS
def test_reconfigure_changes_the_members():
    def body(rank, folder):
        store = join(rank, 3, folder, enable_reconfigure=True)
        store.set(f"handle {rank}", dist._get_reconfigure_handle())
        for number, members in enumerate(([0, 1], [1, 0], [2, 1, 0])):
            if rank in members:
                dist._reconfigure(number, [store.get(f"handle {each}").decode() for each in members]).wait()
                assert (dist.get_rank(), total()) == (members.index(rank), len(members))
        dist.destroy_process_group()

    fork(3, body)


def test_a_restart_takes_no_id_of_the_last_attempt(tmp_path):
    def rank_0_is_ended_in_init(*_):
        store = dist.FileStore(str(tmp_path / "store"))
        store.add("tutti/host/tickets", 1)
        threading.Thread(target=tutti.ProcessGroupTutti, args=(store, 0, 2), daemon=True).start()
        while not store.check(["tutti/host/id"]):
            time.sleep(0.01)
        os._exit(0)

    def rank_1_comes_first(rank, _):
        store = dist.FileStore(str(tmp_path / "store"))
        while rank == 0 and store.add("tutti/host/tickets", 0) < 2:
            time.sleep(0.1)
        backend = tutti.ProcessGroupTutti(store, rank, 2)
        backend.allreduce([tensor := torch.ones(1)]).wait()
        assert tensor == 2
        backend.shutdown()

    fork(1, rank_0_is_ended_in_init)
    fork(2, rank_1_comes_first)


@on_ranks(2)
def test_destroying_all_groups_frees_a_peer_that_waits_in_another():
    group = dist.new_group()
    if dist.get_rank() == 0:
        dist.barrier(group, async_op=True)
        with pytest.raises(dist.DistBackendError, match=r"rank 1 .* has left"):
            dist.destroy_process_group()
    else:
        with pytest.raises(dist.DistBackendError, match=r"rank 0 .* has left"):
            total()
    dist.distributed_c10d._abort_process_group()


@on_ranks(2)
def test_a_barrier_reports_a_coalescing_block_that_an_exception_has_left():
    with pytest.raises(KeyError), dist._coalescing_manager(device=torch.device("cpu")):
        raise KeyError
    with pytest.raises(ValueError, match="left a coalescing block"):
        dist.barrier()
    dist.barrier()


@pytest.mark.parametrize("others", [0, 1])
def test_a_late_peer_gets_what_a_destroyed_group_has_sent(others):
    def body(rank, folder):
        join(rank, 2, folder, "gloo")
        groups = [dist.new_group(backend="tutti") for _ in range(1 + others)]
        if rank == 0:
            dist.isend(torch.ones(1 << 22), 1, group=groups[0])
            dist.destroy_process_group(groups[0])
        else:
            time.sleep(2)
            dist.recv(tensor := torch.zeros(1 << 22), 0, group=groups[0])
            assert tensor.eq(1).all()

    fork(2, body)


def test_a_thread_may_make_calls_after_the_main_one_has_returned(tmp_path):
    def body(rank, folder):
        join(rank, 2, folder)
        threading.Timer(0.3, lambda: (tmp_path / str(rank)).write_text(str(total()))).start()

    fork(2, body)
    assert [(tmp_path / name).read_text() for name in "01"] == ["2.0", "2.0"]
