"""An expert on each rank. An all-to-all takes each token to its expert, and another brings it back.

torchrun --standalone --nproc-per-node 4 examples/pytorch/experts.py
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from common import WIDTH, batches, descend, expect_same, make_model, start, train_alone


def route(tokens: Tensor) -> Tensor:
    """Each token's expert. A real model learns this."""
    return tokens[:, : dist.get_world_size()].argmax(dim=1)


class Exchange(torch.autograd.Function):
    """Gradients go back the way that the tokens came."""

    @staticmethod
    def forward(context: Any, tokens: Tensor, sent: list[int], received: list[int]) -> Tensor:
        context.way_back = received, sent
        arrived = tokens.new_empty(sum(received), WIDTH)
        dist.all_to_all_single(arrived, tokens, received, sent)
        return arrived

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return Exchange.apply(gradient, *context.way_back), None, None


def train(expert: nn.Module) -> nn.Module:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for all_tokens, all_targets in batches():
        tokens, targets = all_tokens.chunk(ranks)[rank], all_targets.chunk(ranks)[rank]
        choices, order = route(tokens).sort()
        sent = choices.bincount(minlength=ranks)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        arrived = Exchange.apply(tokens[order], sent.tolist(), received.tolist())
        outputs = Exchange.apply(expert(arrived), received.tolist(), sent.tolist())
        (nn.functional.mse_loss(outputs, targets[order]) / ranks).backward()
        descend(expert)
    return expert


class AllExperts(nn.ModuleList):
    def forward(self, tokens: Tensor) -> Tensor:
        return torch.stack([expert(tokens) for expert in self])[route(tokens), torch.arange(len(tokens))]


if __name__ == "__main__":
    start()
    alone = train_alone(AllExperts(make_model(seed) for seed in range(dist.get_world_size())))
    mine = train(make_model(seed=dist.get_rank()))
    expect_same(mine.parameters(), alone[dist.get_rank()].parameters(), "experts")
    dist.destroy_process_group()
