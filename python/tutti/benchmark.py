"""Times torch.distributed on CPU tensors with Tutti and with Gloo, in turns, in one run on this host."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import nn

BACKENDS = ("gloo", "tutti")
SIZES = {"1 KiB": 1 << 10, "1 MiB": 1 << 20, "128 MiB": 1 << 27}
VOCABULARY, WIDTH, LAYERS, LENGTH, BATCH = 1000, 256, 4, 32, 4

Action = Callable[[], object]


def seconds_per_call(action: Action, calls: int) -> float:
    """The mean time of a call on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        action()
    seconds = torch.tensor((time.perf_counter() - start) / calls, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(title: str, actions: list[Action], rounds: int, calls: int) -> None:
    # The first round warms up.
    times = [[seconds_per_call(action, calls) for action in actions] for _ in range(1 + rounds)][1:]
    gloo, tutti = (statistics.median(column) for column in zip(*times, strict=True))
    if dist.get_rank() == 0:
        print(f"{title:20}{gloo * 1e6:12.1f}{tutti * 1e6:12.1f}{gloo / tutti:10.2f}", flush=True)


def compare_all_reduce(groups: list[dist.ProcessGroup], name: str, rounds: int) -> None:
    tensor, ranks = torch.empty(SIZES[name] // 4), dist.get_world_size()
    for group in groups:
        dist.all_reduce(tensor.fill_(dist.get_rank() + 1), group=group)
        if not tensor.eq(ranks * (ranks + 1) // 2).all():
            raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum at {name}")
    actions: list[Action] = [partial(dist.all_reduce, tensor.zero_(), group=group) for group in groups]
    compare(f"all_reduce {name}", actions, rounds, calls=max(2, min(500, (1 << 26) // SIZES[name])))


class Training:
    def __init__(self, group: dist.ProcessGroup) -> None:
        torch.manual_seed(0)
        layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True) for _ in range(LAYERS)]
        model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))
        self.model = nn.parallel.DistributedDataParallel(model, process_group=group)
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        self.random = torch.Generator().manual_seed(dist.get_rank())
        self.losses: list[float] = []

    def __call__(self) -> None:
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH), generator=self.random)
        loss = nn.functional.cross_entropy(self.model(tokens).flatten(0, 1), tokens.flatten())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.item())


def compare_training(groups: list[dist.ProcessGroup], rounds: int) -> None:
    gloo, tutti = (Training(group) for group in groups)
    compare("DDP step", [gloo, tutti], rounds, calls=3)
    difference = max(abs(a - b) for a, b in zip(gloo.losses, tutti.losses, strict=True))
    if dist.get_rank() == 0:
        print(f"{'first loss':20}{gloo.losses[0]:12.6f}{tutti.losses[0]:12.6f}")
        print(f"{f'loss at step {len(gloo.losses)}':20}{gloo.losses[-1]:12.6f}{tutti.losses[-1]:12.6f}")
        print(f"largest difference between the losses: {difference:g}")
    if not difference < 1e-3:
        raise SystemExit("the losses differ")


def run_rank(rank: int, ranks: int, rounds: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("tutti", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]
    if rank == 0:
        print(f"PyTorch {torch.__version__}, {ranks} CPU ranks, median of {rounds} rounds")
        print(f"{'':20}{'Gloo, us':>12}{'Tutti, us':>12}{'speed-up':>10}")
    for name in SIZES:
        compare_all_reduce(groups, name, rounds)
    compare_training(groups, rounds)
    dist.destroy_process_group()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tutti.benchmark", description=__doc__)
    parser.add_argument("--ranks", type=positive, default=2, help="processes to start (default: 2)")
    parser.add_argument("--rounds", type=positive, default=7, help="timings of each kind (default: 7)")
    arguments = parser.parse_args()
    os.environ["TUTTI_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            run_rank, (arguments.ranks, arguments.rounds, folder), arguments.ranks, start_method="fork"
        )


if __name__ == "__main__":
    main()
