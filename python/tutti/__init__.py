"""Collective communication: a Communicator for arrays, and the backend "tutti" of torch.distributed."""

import atexit
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tutti._native import Communicator, Error
    from tutti._torch import ProcessGroupTutti as ProcessGroupTutti
    from tutti._torch import failed_ranks as failed_ranks

__all__ = ["Communicator", "Error", "register"]

# PyTorch imports this package, and other programs need no PyTorch, so each name is loaded at its first use.
_MODULES = {
    "Communicator": "_native",
    "Error": "_native",
    "ProcessGroupTutti": "_torch",
    "failed_ranks": "_torch",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tutti' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tutti.{_MODULES[name]}"), name)


def register() -> None:
    """Makes the backend known to PyTorch, which calls this when it is imported.

    An error here would break `import torch`, so nothing is compiled or loaded until a group is made.
    """
    import torch.distributed as dist

    if not dist.is_available():
        return
    dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"])
    if os.environ.get("TUTTI_REPLACE_GLOO", "").strip(" \"'").lower() in ("1", "true", "on", "yes"):
        from tutti._torch import replace_gloo

        replace_gloo()


def _create(*arguments: Any) -> Any:
    from tutti._torch import create

    return create(*arguments)


@atexit.register
def _leave_groups() -> None:
    """This is registered early, so that it runs after the program's exit handlers, which may make calls."""
    if module := sys.modules.get("tutti._torch"):
        module.leave_groups()
