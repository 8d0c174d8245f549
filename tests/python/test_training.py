"""PyTorch's ways of training in parallel, each against one process on the whole batch."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from ranks import on_each_device, on_ranks


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 12), nn.Tanh(), nn.Linear(12, 8))


def train(model, share=0, shares=1, step=None, make_inputs=lambda: torch.randn(16, 8)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    torch.manual_seed(1)
    for _ in range(3):
        inputs, targets = make_inputs().chunk(shares)[share], torch.randn(16, 8).chunk(shares)[share]
        optimizer.zero_grad()
        if step:
            step(inputs, targets)
        else:
            nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    return model


def expect_same(model, alone):
    weights = [each.full_tensor() if isinstance(each, DTensor) else each for each in model.parameters()]
    torch.testing.assert_close(weights, list(alone.parameters()))


@on_each_device(2)
def test_ddp(device):
    for options in ({}, {"find_unused_parameters": True}, {"static_graph": True}, {"bucket_cap_mb": 1e-5}):
        model = DistributedDataParallel(make_model(), **options)
        expect_same(train(model, dist.get_rank(), 2), train(make_model()))
    model = DistributedDataParallel(make_model(), gradient_as_bucket_view=True)
    model.register_comm_hook(None, allreduce_hook)
    expect_same(train(model, dist.get_rank(), 2), train(make_model()))


@on_ranks(2)
def test_ddp_with_pytorchs_debugging_on():
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    model = DistributedDataParallel(make_model(), process_group=dist.new_group())
    expect_same(train(model, dist.get_rank(), 2), train(make_model()))


@on_ranks(2)
def test_ddp_with_a_rank_that_runs_out_of_data():
    model = DistributedDataParallel(make_model())
    with model.join():
        for _ in range(1 + 2 * dist.get_rank()):
            model.zero_grad()
            model(torch.ones(8)).sum().backward()
    # The rank that has joined adds zeros to the average.
    assert model.module[2].bias.grad.tolist() == [0.5 if dist.get_rank() else 1] * 8


@on_ranks(2)
def test_ddp_with_sparse_gradients():
    def tokens():
        return torch.randint(10, (16,))

    torch.manual_seed(0)
    alone = nn.Embedding(10, 8, sparse=True)
    model = DistributedDataParallel(copy.deepcopy(alone))
    expect_same(train(model, dist.get_rank(), 2, make_inputs=tokens), train(alone, make_inputs=tokens))


@on_each_device(2)
def test_fsdp2_and_its_checkpoint(device, tmp_path):
    def sharded():
        model = make_model()
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
        return model

    mesh = init_device_mesh(device, (2,))
    expect_same(model := train(sharded(), dist.get_rank(), 2), alone := train(make_model()))
    checkpoint.async_save(model.state_dict(), checkpoint_id=tmp_path).result()
    checkpoint.load((restored := sharded()).state_dict(), checkpoint_id=tmp_path)
    expect_same(restored, alone)


@on_each_device(4)
def test_tensor_parallelism_inside_fsdp2(device):
    mesh = init_device_mesh(device, (2, 2), mesh_dim_names=("data", "tensor"))
    model = parallelize_module(make_model(), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fully_shard(model, mesh=mesh["data"])
    expect_same(train(model, mesh["data"].get_local_rank(), 2), train(make_model()))


@pytest.mark.parametrize("kind", [ScheduleGPipe, Schedule1F1B])
@on_each_device(3)
def test_pipelining(device, kind):
    me = dist.get_rank()
    alone = nn.Sequential(*(make_model() for _ in range(3)))
    stage = PipelineStage(model := make_model(), me, 3, torch.empty(0).device)
    schedule = kind(stage, 4, loss_fn=nn.functional.mse_loss)
    train(
        model, step=lambda inputs, targets: schedule.step(*[inputs][me:], target=targets if me == 2 else None)
    )
    expect_same(model, train(alone)[me])
