"""Compiles the backend against the installed PyTorch, once, and loads it."""

import ctypes
import fcntl
import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import torch

PACKAGE = Path(__file__).parent
SOURCES = PACKAGE / "backend"
TORCH = Path(torch.__file__).parent
MODULE = "tutti_backend"
OLDEST = "2.11"


def _compiler_flags() -> list[str]:
    includes = (TORCH / "include", TORCH / "include/torch/csrc/api/include", sysconfig.get_path("include"))
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    return ["-std=c++20", "-DNDEBUG", abi, *(f"-isystem{folder}" for folder in includes)]


def _compile(target: Path) -> None:
    print(f"tutti: compiling the backend for PyTorch {torch.__version__}, once: {target}", file=sys.stderr)
    partial = target.with_suffix(".partial")
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *_compiler_flags(),
        *("-O2", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{PACKAGE / 'include'}"),
        *(str(SOURCES / "module.cpp"), "-o", str(partial)),
        *(f"-L{TORCH / 'lib'}", "-ltorch_python", "-ltorch_cpu", "-lc10"),
        *(f"-L{PACKAGE / 'lib'}", "-l:libtutti.so.0"),
    ]
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RuntimeError(
            "tutti: cannot compile the backend. It needs a C++20 compiler (c++, or the one in CXX) and "
            "Python's headers (on Debian, g++ and python3-dev). Under tutti exec, --keep-gloo needs neither."
            f"\n{getattr(error, 'stderr', error)}"
        ) from None
    partial.replace(target)


def _cached_path() -> Path:
    """The name differs for each PyTorch, Python and version of the sources."""
    digest = hashlib.sha256(f"{torch.version.git_version} {torch.version.cuda}".encode())
    for source in [*sorted(SOURCES.glob("*pp")), PACKAGE / "include" / "tutti.h"]:
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    name = f"torch-{torch.__version__}-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"
    return cache / "tutti" / "backend" / name


@functools.cache
def load() -> ModuleType:
    if torch.__version__ < OLDEST:
        raise RuntimeError(f"tutti: the backend needs PyTorch {OLDEST} or newer, not {torch.__version__}.")
    target = _cached_path()
    if not target.exists():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            lock = target.with_suffix(".lock").open("w")
        except OSError as error:
            raise RuntimeError(
                f"tutti: cannot keep the compiled backend: {error}. Set XDG_CACHE_HOME to a writable folder."
            ) from None
        # All ranks may start at once. The system drops this lock if its holder is killed.
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                _compile(target)
    # The module has no path to the library, so that it serves any copy of the package.
    ctypes.CDLL(str(PACKAGE / "lib" / "libtutti.so.0"))
    loader = importlib.machinery.ExtensionFileLoader(MODULE, str(target))
    spec = importlib.machinery.ModuleSpec(MODULE, loader, origin=str(target))
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
