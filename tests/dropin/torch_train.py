"""Trains with DDP and FSDP2 on two ranks, and compares with one process that trains on the whole batch.

Usage: tutti exec -- python torch_train.py nccl    both ranks on GPU 0, which NCCL 2.28 refuses
       python torch_train.py gloo                  on the CPU, to check this program itself
"""

import ctypes
import sys
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
STEPS = 4


def new_model(device, seed):
    torch.manual_seed(seed)
    # Odd sizes, so that FSDP2's shards are uneven.
    layers = [nn.Linear(33, 257), nn.Tanh(), nn.Linear(257, 129), nn.Tanh(), nn.Linear(129, 5)]
    return nn.Sequential(*layers).to(device, torch.float64)


def train(model, device, rows):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    generator = torch.Generator().manual_seed(1)
    for _ in range(STEPS):
        batch = torch.randn(16, 38, generator=generator, dtype=torch.float64)[rows].to(device)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch[:, :33]), batch[:, 33:]).backward()
        optimizer.step()
    return [parameter.detach() for parameter in model.parameters()]


def run_rank(rank, backend, folder):
    device = torch.device("cuda:0" if backend == "nccl" else "cpu")
    if backend == "nccl":
        version = ctypes.c_int()
        ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(version))
        assert version.value == 22899, f"this is NCCL {version.value}, not Tutti; start it with tutti exec"
        torch.cuda.set_device(device)
    dist.init_process_group(
        backend,
        f"file://{folder}/store",
        timeout=timedelta(seconds=60),
        world_size=RANKS,
        rank=rank,
        device_id=device if backend == "nccl" else None,
    )
    expected = train(new_model(device, seed=0), device, slice(None))
    own_rows = slice(rank, None, RANKS)

    # The ranks start apart, so that DDP's broadcast matters too.
    replicated = DistributedDataParallel(new_model(device, seed=rank))
    torch.testing.assert_close(train(replicated, device, own_rows), expected)

    sharded = new_model(device, seed=0)
    mesh = init_device_mesh(device.type, (RANKS,))
    for module in (*sharded[::2], sharded):
        fully_shard(module, mesh=mesh)
    torch.testing.assert_close([shard.full_tensor() for shard in train(sharded, device, own_rows)], expected)

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1:] not in (["nccl"], ["gloo"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as store_folder:
        torch.multiprocessing.start_processes(
            run_rank, (sys.argv[1], store_folder), nprocs=RANKS, start_method="fork"
        )
    print(f"DDP and FSDP2 on {sys.argv[1]} match one process, with PyTorch {torch.__version__}")
