"""Counts the bytes that pass through each rank's TCP sockets."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor

# tcpi_bytes_acked and tcpi_bytes_received in Linux's struct tcp_info.
COUNTERS = struct.Struct("120x2Q")


def bytes_so_far() -> Tensor:
    dist.barrier()  # what was sent has then arrived
    total = torch.zeros(2, dtype=torch.int64)
    for name in os.listdir("/proc/self/fd"):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as each,
        ):
            total += torch.tensor(
                COUNTERS.unpack(each.getsockopt(socket.SOL_TCP, socket.TCP_INFO, COUNTERS.size))
            )
    dist.barrier()
    return total


@contextlib.contextmanager
def print_traffic(title: str) -> Iterator[None]:
    before = bytes_so_far()
    yield
    moved = bytes_so_far() - before
    everyone = [torch.empty_like(moved) for _ in range(dist.get_world_size())]
    dist.all_gather(everyone, moved)
    if dist.get_rank() == 0:
        for rank, (sent, received) in enumerate(everyone):
            print(f"{title}: rank {rank} sent {sent:9,} bytes and received {received:9,}")
