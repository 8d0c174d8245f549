"""Trains through a killed rank, and takes in its replacement. No other process restarts.

It starts its own ranks, since torchrun would end them all: python examples/pytorch/survive.py
"""

import multiprocessing
import os
import signal
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

import tutti

from common import STEPS, batches, descend, make_model, train_alone

RANKS, VICTIM, FATAL_STEP = 3, 1, 2


def make_group(folder: str, generation: int, rank: int) -> dist.ProcessGroup:
    """Each generation is a group of its own, outside PyTorch's default one, as in torchft."""
    store = dist.FileStore(f"{folder}/generation {generation}")
    group, kind = dist.ProcessGroup(store, rank, RANKS), dist.ProcessGroup.BackendType.CUSTOM
    group._set_default_backend(kind)
    backend = tutti.ProcessGroupTutti(store, rank, RANKS, timedelta(minutes=5))
    group._register_backend(torch.device("cpu"), kind, backend)
    return group


def catch_up(group: dist.ProcessGroup, model: nn.Module, step: int) -> int:
    """A step may have ended on only some ranks, so all take the state of the one that is furthest."""
    steps = [torch.tensor(0) for _ in range(RANKS)]
    group.allgather(steps, torch.tensor(step)).wait()
    furthest = int(torch.stack(steps).argmax())
    for parameter in model.parameters():
        group.broadcast(parameter.detach(), furthest).wait()
    return int(steps[furthest])


def take_step(group: dist.ProcessGroup, model: nn.Module, step: int) -> None:
    inputs, targets = (each.chunk(RANKS)[group.rank()] for each in list(batches())[step])
    model.zero_grad()
    nn.functional.mse_loss(model(inputs), targets).backward()
    for parameter in model.parameters():
        group.allreduce(parameter.grad, dist.ReduceOp.AVG).wait()
    descend(model)


def train(folder: str, rank: int, generation: int) -> None:
    model, step = make_model(seed=generation), 0
    while step < STEPS:
        group = make_group(folder, generation, rank)
        try:
            step = catch_up(group, model, step)
            while step < STEPS:
                if (generation, rank, step) == (0, VICTIM, FATAL_STEP):
                    os.kill(os.getpid(), signal.SIGKILL)
                take_step(group, model, step)
                step += 1
            group.shutdown()
        except dist.DistBackendError:
            print(f"rank {rank} has lost ranks {tutti.failed_ranks(group)}", flush=True)
            group.abort()
            generation += 1
    expected = train_alone(make_model())
    torch.testing.assert_close(list(model.parameters()), list(expected.parameters()), rtol=1e-5, atol=1e-6)
    if rank == VICTIM:
        print("the replacement: the weights match those of one process")


def main() -> None:
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [context.Process(target=train, args=(folder, rank, 0)) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        ranks[VICTIM].join()
        ranks[VICTIM] = context.Process(target=train, args=(folder, VICTIM, 1))
        ranks[VICTIM].start()
        for process in ranks:
            process.join()
    if any(process.exitcode for process in ranks):
        raise SystemExit("a rank failed")


if __name__ == "__main__":
    main()
