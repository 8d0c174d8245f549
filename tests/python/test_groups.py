import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import tutti

from ranks import DEVICES, expect_ctrl_c_to_end, fork, join, meet, on_each_device, on_ranks, same

NEW_TORCH = torch.__version__ >= (2, 14)


def sum_of_ranks(group=None):
    dist.all_reduce(tensor := torch.tensor([dist.get_rank()]), group=group)
    return tensor.item()


@on_each_device(4)
def test_subgroups(device):
    me = dist.get_rank()
    pair, _ = dist.new_subgroups(2)
    odd, lone = dist.new_group([1, 3]), dist.new_group([2])
    assert sum_of_ranks(pair) == [1, 1, 5, 5][me]
    if me % 2:
        dist.broadcast(tensor := torch.tensor([me]), src=3, group=odd)
        assert (tensor.item(), dist.get_backend(odd)) == (3, "tutti")
        dist.destroy_process_group(odd)
    if me == 2:
        assert sum_of_ranks(lone) == 2
    if NEW_TORCH:
        assert sum_of_ranks(dist.split_group(split_ranks=[[0, 3], [1, 2]])) == 3
    assert sum_of_ranks() == 6


def test_a_store_serves_one_group_after_another():
    def body(rank, folder):
        store = dist.FileStore(f"{folder}/store", 2)
        for _ in range(5):
            dist.init_process_group("tutti", store=store, rank=rank, world_size=2)
            assert sum_of_ranks() == 1
            dist.destroy_process_group()

    fork(2, body)


def expect_rank_1_to_be_refused(become, words):
    """Each rank calls become(rank) before it joins. Rank 0 waits until rank 1 has been refused."""

    def body(rank, folder):
        store = dist.FileStore(f"{folder}/store", 2)
        os.chmod(folder, 0o777)
        os.chmod(f"{folder}/store", 0o666)
        become(rank)
        if rank == 0:
            threading.Thread(
                target=dist.init_process_group,
                args=("tutti",),
                kwargs={"store": store, "rank": 0, "world_size": 2},
                daemon=True,
            ).start()
            dist.FileStore(f"{folder}/store").wait(["done"])
            os._exit(0)
        try:
            with pytest.raises(dist.DistBackendError, match=words):
                dist.init_process_group("tutti", store=store, rank=1, world_size=2)
        finally:
            store.set("done", "")

    fork(2, body)


@pytest.mark.parametrize(("secret", "words"), [("", "no"), ("b" * 32, "another")])
def test_the_id_in_the_store_is_of_no_use_without_the_secret(secret, words):
    expect_rank_1_to_be_refused(
        lambda rank: os.environ.update(TUTTI_SECRET=secret if rank else "a" * 32),
        f"rank 1 has {words} TUTTI_SECRET",
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="this test needs root")
def test_a_job_on_one_host_admits_no_other_user():
    def become(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", TORCHELASTIC_RUN_ID="none")
        del os.environ["MASTER_ADDR"]
        if rank == 1:
            import tutti._torch  # noqa: F401  # while its files can still be read

            os.setuid(12345)

    expect_rank_1_to_be_refused(become, "rank 1 .* admits only its own user")


@pytest.mark.parametrize("device", DEVICES)
def test_a_group_bound_to_a_device_gives_a_mesh(device):
    if device == "cpu" and torch.__version__ < (2, 16):
        pytest.skip("this PyTorch binds only accelerators")

    def body(rank, folder):
        bound = torch.device(device, rank % max(1, torch.cuda.device_count()))
        join(rank, 2, folder, device_id=bound)
        mesh = dist.device_mesh.init_device_mesh(device, (1, 2))
        dist.all_reduce(tensor := torch.ones(1, device=bound), group=mesh.get_group(1))
        assert tensor == 2
        dist.barrier()
        dist.destroy_process_group()

    fork(2, body)


def test_a_device_given_to_another_backend_stays_there():
    def body(rank, folder):
        join(rank, 2, folder, "cpu:tutti,cuda:gloo")
        assert [dist.group.WORLD._get_backend(torch.device(on)).name() for on in ("cpu", "cuda")] == [
            "tutti",
            "gloo",
        ]
        assert sum_of_ranks() == 1
        dist.all_gather_object(ranks := [None] * 2, rank)
        assert ranks == [0, 1]
        tensor = torch.empty(1)
        for work in dist.batch_isend_irecv(
            [dist.P2POp(dist.isend, torch.ones(1), 1 - rank), dist.P2POp(dist.irecv, tensor, 1 - rank)]
        ):
            work.wait()
        assert tensor == 1
        dist.barrier()
        dist.destroy_process_group()

    fork(2, body)


@pytest.mark.parametrize("way", ["blocking", "wait", "future"])
@on_ranks(2)
def test_ranks_that_disagree_get_the_text_of_the_error(way):
    with pytest.raises(RuntimeError, match=r"all_reduce #1: .* Every rank must pass the same count"):
        work = dist.all_reduce(torch.ones(10 + dist.get_rank()), async_op=way != "blocking")
        (work.get_future() if way == "future" else work).wait()


@on_ranks(3, exit_codes=[0, 0, -signal.SIGKILL])
def test_a_dead_rank_is_named_in_the_backward_pass():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    meet("ready")
    if dist.get_rank() == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match=r"tutti: .*rank 2"):
        loss.backward()


@on_ranks(2)
def test_the_groups_timeout_names_the_late_rank():
    meet("ready")
    group = dist.new_group(timeout=timedelta(seconds=3))
    if dist.get_rank() == 0:
        with pytest.raises(dist.DistBackendError, match=r"all_reduce #1: .*rank 1"):
            sum_of_ranks(group)
    meet("failed")
    if dist.get_rank() == 1:
        with pytest.raises(dist.DistBackendError, match="rank 1"):
            sum_of_ranks(group)


@pytest.mark.parametrize("present", [0, 1])
@on_ranks(2)
def test_making_a_group_times_out(present):
    if dist.get_rank() == present:
        with pytest.raises(dist.DistBackendError, match=f"rank {1 - present}"):
            dist.new_group(timeout=timedelta(seconds=0.3))
    meet("failed")


@on_ranks(2)
def test_a_wait_that_timed_out_can_be_taken_up_again():
    tensor = torch.ones(3)
    if dist.get_rank() == 1:
        meet("timed out")
    work = dist.all_reduce(tensor, async_op=True)
    if dist.get_rank() == 0:
        with pytest.raises(dist.DistBackendError, match=r"timed out after 0\.01 s"):
            work.wait(timedelta(seconds=0.01))
        meet("timed out")
    work.wait()
    same(tensor, torch.full((3,), 2.0))


@on_ranks(2)
def test_the_timeout_can_be_lengthened_and_shortened():
    group = dist.new_group(timeout=timedelta(seconds=3))
    group.set_timeout(timedelta(seconds=0.2))
    group.set_timeout(timedelta(days=100))
    time.sleep(3.5 * dist.get_rank())
    assert sum_of_ranks(group) == 1
    group.set_timeout(timedelta(seconds=0.1))
    if dist.get_rank() == 0:
        with pytest.raises(dist.DistBackendError, match=r"waiting for rank 1 .* raise the group's timeout"):
            sum_of_ranks(group)
    meet("failed")
    group.abort()


@on_ranks(3)
def test_a_monitored_barrier_names_who_is_missing():
    barrier = dist.monitored_barrier if NEW_TORCH else dist.group.WORLD.monitored_barrier
    barrier(timeout=timedelta(seconds=60))
    if dist.get_rank() == 0:
        with pytest.raises(dist.DistBackendError, match="Ranks 1, 2 failed to pass"):
            barrier(timeout=timedelta(seconds=0.1), wait_all_ranks=True)
    meet("failed")
    with pytest.raises(dist.DistBackendError):
        barrier(timeout=timedelta(seconds=60))


@pytest.mark.parametrize(
    "call", [sum_of_ranks, dist.barrier, dist.new_group, lambda: dist.recv(torch.ones(1))]
)
@pytest.mark.parametrize("present", [0, 1])
@on_ranks(2)
def test_ctrl_c_ends_a_wait_and_the_group_can_be_destroyed(call, present):
    store = dist.distributed_c10d._get_default_store()
    if dist.get_rank() == present:
        expect_ctrl_c_to_end(call, after=0.1)
        dist.destroy_process_group()
        store.set("left", "")
    else:
        store.wait(["left"])
        dist.distributed_c10d._abort_process_group()


def test_ctrl_c_ends_a_destroy_that_waits_for_data_to_arrive(monkeypatch):
    monkeypatch.setenv("TUTTI_TRANSPORT", "tcp")

    def body(rank, folder):
        join(rank, 2, folder)
        if rank == 0:
            dist.send(torch.arange(1 << 18), 1)  # more than the receiver's socket holds
            expect_ctrl_c_to_end(dist.group.WORLD.shutdown, after=0.1)
        meet("interrupted")
        dist.group.WORLD.abort()

    fork(2, body)


@on_ranks(2)
def test_ctrl_c_ends_ddps_backward_pass():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    if dist.get_rank() == 0:
        expect_ctrl_c_to_end(loss.backward, after=0.3)
        assert tutti.failed_ranks() == []  # it was not the group's timeout that ended the wait
    meet("interrupted")
    dist.group.WORLD.abort()


@on_ranks(2)
def test_abort_from_another_thread_ends_a_wait():
    if dist.get_rank() == 0:
        threading.Timer(0.1, dist.group.WORLD.abort).start()
        with pytest.raises(dist.DistBackendError, match="abort"):
            sum_of_ranks()
    meet("aborted")
    dist.group.WORLD.abort()


def test_a_rank_may_end_without_destroying_its_group():
    def body(rank, folder):
        join(rank, 3, folder)
        dist.broadcast(tensor := torch.tensor([rank + 1]), 0)
        assert tensor == 1

    fork(3, body)
