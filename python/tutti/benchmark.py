"""Times torch.distributed on CPU tensors with Gloo, with Tutti and with PyTorch's `fake` backend, which
moves nothing, in turns, in one run on this host.
"""

import argparse
import importlib.util
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
from torch import nn

import tutti

BACKENDS = ("gloo", "tutti", "fake")
SIZES = {"4 B": 4, "1 KiB": 1 << 10, "1 MiB": 1 << 20, "128 MiB": 1 << 27}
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


def compare(title: str, actions: list[Action], rounds: int, calls: int, batch_seconds: float = 0.1) -> None:
    """Gloo can leave both ranks on one core for some milliseconds, so a batch must last much longer."""
    counts = [max(calls, int(batch_seconds / seconds_per_call(action, calls))) for action in actions]
    times = [list(map(seconds_per_call, actions, counts)) for _ in range(rounds)]
    gloo, own, *fake = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
    floor = f"{fake[0]:10.1f}{own / fake[0]:10.2f}" if fake else ""
    if dist.get_rank() == 0:
        print(f"{title:28}{gloo:12.1f}{own:12.1f}{gloo / own:10.2f}{floor}", flush=True)


def small_calls(group: dist.ProcessGroup, count: int) -> dict[str, Action]:
    tensor, rank, ranks = torch.zeros(count), dist.get_rank(), dist.get_world_size()
    blocks, whole = [torch.zeros(count) for _ in range(ranks)], torch.zeros(ranks * count)

    def round_trip() -> None:
        if rank < min(2, ranks - ranks % 2):
            for transfer in (dist.recv, dist.send) if rank else (dist.send, dist.recv):
                transfer(tensor, 1 - rank, group=group)

    return {
        "broadcast": lambda: dist.broadcast(tensor, 0, group=group),
        "all_gather, list": lambda: dist.all_gather(blocks, tensor, group=group),
        "all_gather, tensor": lambda: dist.all_gather_into_tensor(whole, tensor, group=group),
        "async, wait": lambda: dist.all_reduce(tensor, group=group, async_op=True).wait(),
        "async, future": lambda: dist.all_reduce(tensor, group=group, async_op=True).get_future().wait(),
        "round trip": round_trip,
    }


def compare_small_calls(groups: list[dist.ProcessGroup], name: str, rounds: int) -> None:
    calls = [small_calls(group, SIZES[name] // 4) for group in groups]
    for title in calls[0]:
        compare(f"{title}, {name}", [each[title] for each in calls], rounds, calls=200)


def compare_models(groups: list[dist.ProcessGroup], rounds: int) -> None:
    inputs = torch.ones(1, WIDTH)
    up, down = (nn.Linear(WIDTH, WIDTH).requires_grad_(False) for _ in range(2))

    def small_buckets(group: dist.ProcessGroup) -> Action:
        layers = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(32)))
        model = nn.parallel.DistributedDataParallel(layers, process_group=group, bucket_cap_mb=0.2)
        return lambda: model(inputs).sum().backward()

    def token(group: dist.ProcessGroup) -> None:
        for _ in range(32):
            dist.all_reduce(down(up(inputs).relu()), group=group)

    compare("DDP step, 32 small buckets", [small_buckets(group) for group in groups], rounds, calls=10)
    compare("tensor-parallel token", [partial(token, group) for group in groups], rounds, calls=10)


def time_communicator(rounds: int) -> None:
    shared = [tutti.Communicator.unique_id() if dist.get_rank() == 0 else b""]
    dist.broadcast_object_list(shared)
    with tutti.Communicator(shared[0], dist.get_rank(), dist.get_world_size()) as comm:
        for name in ("4 B", "1 KiB"):
            action = partial(comm.all_reduce, torch.zeros(SIZES[name] // 4).numpy())
            seconds = statistics.median(seconds_per_call(action, 20_000) for _ in range(rounds))
            if comm.rank == 0:
                print(f"{f'Communicator, {name}':40}{seconds * 1e6:12.2f}")


def compare_all_reduce(groups: list[dist.ProcessGroup], name: str, rounds: int) -> None:
    tensor, ranks = torch.empty(SIZES[name] // 4), dist.get_world_size()
    for group in groups[:2]:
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
    gloo, own = (Training(group) for group in groups)
    compare("DDP step, transformer", [gloo, own], rounds, calls=3, batch_seconds=0)
    difference = max(abs(a - b) for a, b in zip(gloo.losses, own.losses, strict=True))
    if dist.get_rank() == 0:
        print(f"largest difference between the losses of {len(own.losses)} steps: {difference:g}")
    if not difference < 1e-3:
        raise SystemExit("the losses differ")


def run_rank(rank: int, ranks: int, rounds: int, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("tutti", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]
    if rank == 0:
        print(f"PyTorch {torch.__version__}, {ranks} CPU ranks, median of {rounds} rounds")
        print(f"{'':28}{'Gloo, us':>12}{'Tutti, us':>12}{'speed-up':>10}{'fake, us':>10}{'of fake':>10}")
    for name in SIZES:
        compare_all_reduce(groups, name, rounds)
    for name in ("4 B", "1 KiB"):
        compare_small_calls(groups, name, rounds)
    if importlib.util.find_spec("numpy"):
        time_communicator(rounds)
    compare_models(groups[:2], rounds)
    compare_training(groups[:2], rounds)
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
