"""Tutti as a backend of torch.distributed: `init_process_group(backend="tutti")`."""

from typing import Any

__all__ = ["register"]


def register() -> None:
    """Makes the backend known to PyTorch, which calls this when it is imported.

    An error here would break `import torch`, so the library is not loaded until a group is made.
    """
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("tutti", _create, devices=["cpu", "cuda"])


def _create(*arguments: Any) -> Any:
    from tutti._group import create

    return create(*arguments)
