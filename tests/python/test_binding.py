"""Groups that are bound to a GPU. A host communicator stands in for the GPU's, so no GPU is needed."""

from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from tutti import _communicator, _member

from ranks import fork, join

GPU = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def pretend(monkeypatch):
    def connect(member, device):
        member.gpu = member.gpu or SimpleNamespace(device=device, communicator=member._join(-1))
        return member.gpu

    monkeypatch.setattr(_member.Member, "connect", connect)
    monkeypatch.setattr(_member.Member, "drain_gpu", lambda member: None)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)


def connected():
    return [member.gpu and member.gpu.device for member in _member._members]


def test_subgroups_connect_their_gpus_at_once_too():
    def body(rank, folder):
        join(rank, 3, folder, device_id=GPU)
        assert dist.group.WORLD.bound_device_id == GPU
        part = dist.split_group(split_ranks=[[0], [1, 2]])
        dist.new_group([0, 2])
        assert connected() == [GPU] * (2 if rank == 1 else 3)
        dist.all_reduce(tensor := torch.tensor([rank]), group=part)
        assert tensor == (3 if rank else 0)
        dist.destroy_process_group()

    fork(3, body)


@pytest.mark.skipif(torch.__version__ < (2, 14), reason="this PyTorch cannot mix backends")
@pytest.mark.parametrize(("backends", "gpu"), [("cpu:gloo,cuda:tutti", GPU), ("cpu:tutti,cuda:gloo", None)])
def test_beside_another_backend_it_connects_only_a_gpu_that_it_serves(backends, gpu):
    def body(rank, folder):
        join(rank, 2, folder, backends, device_id=GPU)
        assert connected() == [gpu]
        dist.destroy_process_group()

    fork(2, body)


def test_a_process_that_ends_leaves_an_idle_gpu_in_good_order(monkeypatch):
    closed = []
    close = _communicator.Communicator.close
    monkeypatch.setattr(_communicator.Communicator, "close", lambda each: closed.append(each) or close(each))

    def body(rank, folder):
        join(rank, 2, folder, device_id=GPU)
        _member._leave_all()
        assert set(closed) == set(dist.group.WORLD.member.communicators())

    fork(2, body)
