import threading
import time
import weakref

import pytest
import torch
import torch.distributed as dist

from ranks import fork, join, meet, on_each_device, on_ranks, same

LARGE = 4_000_000  # more than the links buffer


def filled(value, count=LARGE):
    return torch.full((count,), float(value))


def pass_round_the_ring(count):
    me, ranks = dist.get_rank(), dist.get_world_size()
    received = torch.empty(count, 2)[:, 0]
    batch = [
        dist.P2POp(dist.isend, filled(me, count), (me + 1) % ranks),
        dist.P2POp(dist.irecv, received, (me - 1) % ranks),
    ]
    works = dist.batch_isend_irecv(batch)
    for work in works:
        work.wait()
    same(received, filled((me - 1) % ranks, count))
    return len(works)


@on_each_device(3)
def test_a_batch_whose_sends_all_come_first(device):
    for count in (0, 5, LARGE):
        assert pass_round_the_ring(count) == {"cpu": 2, "cuda": 1}[device]


@on_ranks(2)
def test_a_batch_is_coalesced_on_a_device_that_asks_for_it():
    """Takes the way of CUDA tensors through PyTorch, with CPU tensors."""
    torch.cuda.is_initialized = lambda: True
    assert [pass_round_the_ring(count) for count in (5, LARGE)] == [1, 1]


@on_each_device(2)
def test_send_and_receive(device):
    if dist.get_rank() == 0:
        dist.send(filled(7), 1)
    else:
        tensor = filled(0)
        assert dist.recv(tensor, 0) == 0
        same(tensor, filled(7))


@on_ranks(2)
def test_tags_match_in_any_order():
    if dist.get_rank() == 0:
        for work in [dist.isend(filled(tag), 1, tag=tag) for tag in (1, 2, 3)]:
            work.get_future().wait()
        return
    for tag in (3, 1, 2):
        dist.recv(tensor := filled(0), 0, tag=tag)
        same(tensor, filled(tag))


@on_ranks(4)
def test_a_receive_from_any_rank_names_the_global_source():
    group, me = dist.new_group([1, 2, 3]), dist.get_rank()
    if me == 1:
        tensors = [filled(0, 3), filled(0, 3)]
        sources = [dist.recv(tensor, group=group) for tensor in tensors]
        assert sorted(sources) == [2, 3]
        same(tensors, [filled(source, 3) for source in sources])
    elif me > 1:
        dist.send(filled(me, 3), 1, group=group)


@on_ranks(2)
def test_a_waiting_receive_holds_up_neither_collectives_nor_threads():
    me, tensor = dist.get_rank(), filled(0, 3)
    receiver = threading.Thread(target=dist.recv, args=(tensor, 1 - me))
    receiver.start()
    assert dist.all_reduce(filled(1), async_op=True).get_future().wait()[0].eq(2).all()
    dist.send(filled(me + 1, 3), 1 - me)
    receiver.join()
    same(tensor, filled(2 - me, 3))


@on_ranks(2)
def test_a_dropped_send_keeps_its_tensor_until_it_has_arrived():
    if dist.get_rank() == 0:
        tensor = filled(7)
        alive = weakref.ref(tensor.untyped_storage())
        dist.isend(tensor, 1)
        del tensor
        assert alive()
    meet("dropped")
    if dist.get_rank() == 1:
        dist.recv(tensor := filled(0), 0)
        same(tensor, filled(7))
    dist.barrier()
    dist.barrier()
    assert dist.get_rank() == 1 or not alive()


@on_ranks(2)
def test_destroying_delivers_sends():
    if dist.get_rank() == 0:
        dist.isend(filled(7), 1)
    meet("sent")
    if dist.get_rank() == 1:
        dist.recv(tensor := filled(0), 0)
        same(tensor, filled(7))


@on_ranks(2)
def test_destroying_gives_up_receives():
    store = dist.distributed_c10d._get_default_store()
    if dist.get_rank() == 0:
        future = dist.irecv(filled(0), 1).get_future()
        dist.destroy_process_group()
        with pytest.raises(RuntimeError, match="aborted"):
            future.wait()
        store.set("left", "")
    store.wait(["left"])


@on_ranks(2)
def test_a_peer_may_leave_before_a_receive_is_given_up():
    if dist.get_rank() == 0:
        work = dist.irecv(filled(0), 1)
        dist.barrier()
        while not work.is_completed():
            time.sleep(0.01)
    else:
        dist.barrier()


def test_destroying_beside_a_receive_still_waits_for_a_send_to_arrive(monkeypatch):
    monkeypatch.setenv("TUTTI_TRANSPORT", "tcp")
    data = torch.arange(1 << 18)  # more than the receiver's socket holds

    def body(rank, folder):
        store = join(rank, 2, folder)
        if rank == 0:
            dist.irecv(filled(0), 1)
            dist.send(data, 1)
            dist.destroy_process_group()
            store.set("left", "")
        else:
            time.sleep(0.5)
            assert not store.check(["left"])
            dist.recv(tensor := torch.empty_like(data), 0)
            assert tensor.equal(data)

    fork(2, body)
