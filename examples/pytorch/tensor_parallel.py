"""A layer whose hidden units are shared out among the ranks. Each pass needs one all-reduce.

torchrun --standalone --nproc-per-node 4 examples/pytorch/tensor_parallel.py
"""

import torch.distributed as dist
from torch import Tensor, nn

from common import batches, descend, expect_same, make_model, start, train_alone


def my_share(model: nn.Sequential) -> list[Tensor]:
    """Some rows of the first matrix, and the same columns of the second."""
    weights = [(model[0].weight, 0), (model[0].bias, 0), (model[2].weight, 1)]
    return [each.detach().chunk(dist.get_world_size(), dim)[dist.get_rank()] for each, dim in weights]


def train() -> nn.Module:
    share = nn.ParameterList(my_share(make_model()))
    first, bias, second = share
    for inputs, targets in batches():
        partial = (inputs @ first.T + bias).tanh() @ second.T
        outputs = partial.detach().clone()
        dist.all_reduce(outputs)
        # A sum hands its gradient on to each of its terms as it is.
        nn.functional.mse_loss(outputs.requires_grad_(), targets).backward()
        partial.backward(outputs.grad)
        descend(share)
    return share


if __name__ == "__main__":
    start()
    expect_same(train().parameters(), my_share(train_alone(make_model())), "tensor parallelism")
    dist.destroy_process_group()
