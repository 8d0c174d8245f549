"""Trains with DDP and FSDP2 on two ranks, and compares with one process that trains on the whole batch.
Then replays collectives from a CUDA graph. PYTORCH_CUDA_ALLOC_CONF chooses the allocator.

Usage: tutti exec -- python torch_train.py nccl    both ranks on GPU 0, which NCCL 2.28 refuses
       python torch_train.py tutti                 the same on the backend of the Python package
       python torch_train.py gloo                  on the CPU and with no graph, to check this program itself
"""

import ctypes
import os
import sys
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
STEPS = 4
INPUTS = 33
OUTPUTS = 5

# Each is a type, the hidden layers' widths, and the relative error that a gradient may have. The widths are
# odd, so that FSDP2's shards are uneven. A wide layer holds 2 MiB of bfloat16, so its bucket is over 1 MiB.
# Rounding gives bfloat16 an error under 1%, and a gradient that was not reduced has one near 100%.
MODELS = [(torch.float64, (257, 129), 1e-9), (torch.bfloat16, (1025, 1031, 1027), 0.05)]


def new_model(device, dtype, widths, seed):
    torch.manual_seed(seed)
    layers = []
    for inputs, outputs in zip((INPUTS, *widths), (*widths, OUTPUTS), strict=True):
        layers += [nn.Linear(inputs, outputs), nn.Tanh()]
    return nn.Sequential(*layers[:-1]).to(device, dtype)


def whole(tensor):
    gathered = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return gathered.detach().to(torch.float64, copy=True)


def train(model, device, dtype, rows):
    """Returns every step's gradients, and then the final weights."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    generator = torch.Generator().manual_seed(1)
    seen = []
    for _ in range(STEPS):
        batch = torch.randn(16, INPUTS + OUTPUTS, generator=generator)[rows].to(device, dtype)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch[:, :INPUTS]).double(), batch[:, INPUTS:].double()).backward()
        seen += [whole(parameter.grad) for parameter in model.parameters()]
        optimizer.step()
    return seen + [whole(parameter.detach()) for parameter in model.parameters()]


def expect_close(name, actual, expected, tolerance):
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        error = ((ours - theirs).norm() / theirs.norm()).item()
        assert error <= tolerance, f"{name}: tensor {index} has a relative error of {error}"
    if dist.get_rank() == 0:
        print(f"{name} matches", flush=True)


def check_training(rank, device, dtype, widths, tolerance):
    expected = train(new_model(device, dtype, widths, seed=0), device, dtype, slice(None))
    own_rows = slice(rank, None, RANKS)

    # The ranks start apart, so that DDP's broadcast matters too.
    replicated = DistributedDataParallel(new_model(device, dtype, widths, seed=rank), bucket_cap_mb=2)
    expect_close(f"DDP in {dtype}", train(replicated, device, dtype, own_rows), expected, tolerance)

    sharded = new_model(device, dtype, widths, seed=0)
    mesh = init_device_mesh(device.type, (RANKS,))
    for module in (*sharded[::2], sharded):
        fully_shard(module, mesh=mesh)
    expect_close(f"FSDP2 in {dtype}", train(sharded, device, dtype, own_rows), expected, tolerance)


def captured(calls, device):
    """Returns what replays the calls."""
    if device.type != "cuda":
        return calls
    calls()  # nothing may connect or load during a capture
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        calls()
    return graph.replay


def check_graph(rank, device):
    count = 1 << 20
    given = torch.zeros(count, dtype=torch.bfloat16, device=device)
    result = torch.empty_like(given)

    # Every buffer of a collective is allocated during the capture, some after an earlier collective.
    def calls():
        total = given.clone()
        dist.all_reduce(total)
        shard = total.new_empty(count // RANKS)
        dist.reduce_scatter_tensor(shard, total)
        gathered = torch.empty_like(total)
        dist.all_gather_into_tensor(gathered, shard)
        result.copy_(gathered)

    replay = captured(calls, device)
    for step in range(STEPS):
        # These numbers and their sums are exact in bfloat16.
        inputs = [(torch.arange(count, device=device) + 5 * peer + step) % 31 for peer in range(RANKS)]
        given.copy_(inputs[rank])
        replay()
        assert torch.equal(result.long(), RANKS * sum(inputs)), f"replay {step} gave a wrong result"


def prepare(backend):
    """Returns the device, having made sure that the run tests what was asked for."""
    if backend == "gloo":
        return torch.device("cpu")
    if backend == "nccl":
        version = ctypes.c_int()
        ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(version))
        assert version.value == 22899, f"this is NCCL {version.value}, not Tutti; start it with tutti exec"
    elif backend not in dist.Backend.backend_list:
        import tutti  # PyTorch finds the package by itself only if pip has installed it

        tutti.register()
    torch.cuda.set_device(0)
    asked = "cudaMallocAsync" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    assert not asked or torch.cuda.get_allocator_backend() == "cudaMallocAsync", (
        "PyTorch ignored the allocator"
    )
    return torch.device("cuda:0")


def run_rank(rank, backend, folder):
    device = prepare(backend)
    dist.init_process_group(
        backend,
        f"file://{folder}/store",
        timeout=timedelta(seconds=60 if backend == "gloo" else 10),
        world_size=RANKS,
        rank=rank,
        device_id=device if device.type == "cuda" else None,
    )
    for model in MODELS:
        check_training(rank, device, *model)
    check_graph(rank, device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1:] not in (["nccl"], ["tutti"], ["gloo"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as store_folder:
        torch.multiprocessing.start_processes(
            run_rank, (sys.argv[1], store_folder), nprocs=RANKS, start_method="fork"
        )
    print(f"DDP, FSDP2 and replays on {sys.argv[1]} are right, with PyTorch {torch.__version__}")
