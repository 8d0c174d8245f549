"""Data parallelism in two ways, and the bytes that each rank moves.

    torchrun --standalone --nproc-per-node 4 examples/pytorch/data_parallel.py

A master's traffic grows with the number of ranks. With all-reduce, no rank's reaches twice the model's
size in each direction.
"""

import os
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from common import BATCH, RATE, STEPS, WIDTH, descend, expect_same, make_data, make_model, start, train_alone
from traffic import print_traffic


def train_through_master() -> nn.Module:
    """Rank 0 alone has the data and takes the steps."""
    model, ranks, is_master = make_model(), dist.get_world_size(), dist.get_rank() == 0
    batches: Iterator[Tensor] = iter(torch.cat(make_data(), dim=1).split(BATCH) if is_master else ())
    with print_traffic("through a master"):
        for _ in range(STEPS):
            weights = parameters_to_vector(model.parameters()).detach()
            dist.broadcast(weights, src=0)
            vector_to_parameters(weights, model.parameters())

            share = torch.empty(BATCH // ranks, 2 * WIDTH)
            dist.scatter(share, list(next(batches).chunk(ranks)) if is_master else None, src=0)
            inputs, targets = share.chunk(2, dim=1)
            loss = nn.functional.mse_loss(model(inputs), targets)
            gradient = parameters_to_vector(torch.autograd.grad(loss, list(model.parameters())))

            losses = [torch.empty(()) for _ in range(ranks)] if is_master else None
            dist.gather(loss.detach(), losses, dst=0)
            dist.reduce(gradient, dst=0, op=dist.ReduceOp.AVG)
            if losses:
                print(f"loss {torch.stack(losses).mean():.4f}")
                vector_to_parameters(weights - RATE * gradient, model.parameters())
    for parameter in model.parameters():
        dist.broadcast(parameter.detach(), src=0)
    return model


def train_with_all_reduce() -> nn.Module:
    """Every rank reads its own share, and takes the same steps."""
    model = nn.parallel.DistributedDataParallel(make_model())
    data = TensorDataset(*make_data())
    loader = DataLoader(data, BATCH // dist.get_world_size(), sampler=DistributedSampler(data, shuffle=False))
    with print_traffic("with all-reduce"):
        for inputs, targets in loader:
            nn.functional.mse_loss(model(inputs), targets).backward()
            descend(model)
    return model


if __name__ == "__main__":
    # Over TCP the kernel counts the bytes. Left to itself, Tutti would have the others relay for the master.
    os.environ.update(
        TUTTI_TRANSPORT="tcp", TUTTI_ALGO="one_shot,scatter:direct,gather:direct,all_reduce:ring"
    )
    start()
    alone = train_alone(make_model())
    expect_same(train_through_master().parameters(), alone.parameters(), "the master")
    expect_same(train_with_all_reduce().parameters(), alone.parameters(), "DDP")
    dist.destroy_process_group()
