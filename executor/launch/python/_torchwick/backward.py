"""What torch's private interface tells of the backward pass that is under way."""

from __future__ import annotations

from collections.abc import Callable


def is_running() -> bool:
    import torch

    return bool(torch._C._current_graph_task_id() != -1)


def call_after(callback: Callable[[], None]) -> None:
    """Callbacks run in their order, when all gradients are ready. One may queue another."""
    import torch

    torch.autograd.Variable._execution_engine.queue_callback(callback)


def call_after_ddp(callback: Callable[[], None]) -> None:
    """Is for a communication hook. The callback runs once DDP has put the exchanged gradients in place."""
    # DDP queues its own callback after the first of these and before the second.
    call_after(lambda: call_after(callback))
