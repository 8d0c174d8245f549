"""Under `tutti exec`, a CUDA build of PyTorch takes every NCCL call from Tutti. Needs no GPU."""

import ctypes
import os
import subprocess
from pathlib import Path

import torch


def nccl_names(library, which):
    command = ["nm", "--dynamic", "--just-symbols", which, library]
    return {name for name in subprocess.check_output(command, text=True).split() if name.startswith("nccl")}


def main():
    assert torch.version.cuda, "this is not a CUDA build of PyTorch"
    # torch.cuda.nccl.version() is a constant of PyTorch's build. This one asks the library.
    version = torch.distributed.ProcessGroupNCCL.get_runtime_nccl_version()
    assert version == (2, 28, 99), version

    # A name that Tutti lacked would quietly come from NVIDIA's library, which PyTorch maps too.
    imported = nccl_names(Path(torch.__file__).parent / "lib/libtorch_cuda.so", "--undefined-only")
    missing = imported - nccl_names(os.environ["LD_PRELOAD"].split(":")[-1], "--defined-only")
    assert imported and not missing, missing

    # This is the one call that PyTorch can make without a GPU.
    assert torch.cuda.nccl.unique_id() != torch.cuda.nccl.unique_id()
    os.environ.update(NCCL_SOCKET_IFNAME="nonesuch", TUTTI_SOCKET_IFNAME="")
    try:
        torch.cuda.nccl.unique_id()
    except RuntimeError as error:
        assert "comes from NCCL_SOCKET_IFNAME" in str(error), error
        last_error = ctypes.CDLL("libnccl.so.2").ncclGetLastError  # by name, as vLLM loads it
        last_error.restype = ctypes.c_char_p
        assert b"TUTTI_SOCKET_IFNAME=nonesuch comes from NCCL_" in last_error(None), last_error(None)
    else:
        raise AssertionError("an interface that does not exist was accepted")
    print(f"PyTorch {torch.__version__} takes all its {len(imported)} NCCL functions from Tutti")


if __name__ == "__main__":
    main()
