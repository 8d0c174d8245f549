"""The task that the examples train on, and one process training on it, to check them against."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor, nn

WIDTH, HIDDEN, BATCH, STEPS, RATE = 64, 240, 48, 4, 0.5


def start() -> None:
    dist.init_process_group("tutti")
    if BATCH % dist.get_world_size() or HIDDEN % dist.get_world_size():
        raise SystemExit(f"Start a number of ranks that divides {BATCH} and {HIDDEN}.")


def make_data() -> tuple[Tensor, Tensor]:
    inputs = torch.randn(STEPS * BATCH, WIDTH, generator=torch.Generator().manual_seed(1))
    return inputs, inputs.roll(1, dims=1).tanh()


def batches() -> Iterable[tuple[Tensor, Tensor]]:
    inputs, targets = make_data()
    return zip(inputs.split(BATCH), targets.split(BATCH), strict=True)


def make_model(seed: int = 0) -> nn.Sequential:
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, WIDTH, bias=False))


def descend(model: nn.Module) -> None:
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= RATE * parameter.grad
    model.zero_grad()


def train_alone(model: nn.Module) -> nn.Module:
    for inputs, targets in batches():
        nn.functional.mse_loss(model(inputs), targets).backward()
        descend(model)
    return model


def expect_same(weights: Iterable[Tensor], expected: Iterable[Tensor], name: str) -> None:
    torch.testing.assert_close(list(weights), list(expected), rtol=1e-5, atol=1e-6)
    dist.barrier()
    if dist.get_rank() == 0:
        print(f"{name}: the weights match those of one process")
