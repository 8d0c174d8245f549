"""A stage on each rank. The batch goes through in pieces, so that the stages work at the same time.

torchrun --standalone --nproc-per-node 4 examples/pytorch/pipeline.py
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn

from common import batches, descend, expect_same, make_model, start, train_alone

PIECES = 4


def receive(like: Tensor, source: int) -> Tensor:
    tensor = torch.empty_like(like)
    dist.recv(tensor, source)
    return tensor


def train(stage: nn.Module) -> nn.Module:
    rank, last = dist.get_rank(), dist.get_world_size() - 1
    for inputs, targets in batches():
        passes, sends = [], []
        for piece in inputs.chunk(PIECES):
            before = piece if rank == 0 else receive(piece, rank - 1).requires_grad_()
            after = stage(before)
            if rank < last:
                sends.append(dist.isend(after.detach(), rank + 1))
            passes.append((before, after))
        for (before, after), target in zip(passes, targets.chunk(PIECES), strict=True):
            if rank == last:
                (nn.functional.mse_loss(after, target) / PIECES).backward()
            else:
                after.backward(receive(after, rank + 1))
            if rank > 0:
                sends.append(dist.isend(before.grad, rank - 1))
        for send in sends:
            send.wait()
        descend(stage)
    return stage


if __name__ == "__main__":
    start()
    alone = train_alone(nn.Sequential(*(make_model(seed) for seed in range(dist.get_world_size()))))
    mine = train(make_model(seed=dist.get_rank()))
    expect_same(mine.parameters(), alone[dist.get_rank()].parameters(), "pipeline")
    dist.destroy_process_group()
