"""Measures where the time between a rank's steps goes."""

from __future__ import annotations

import contextlib
import time
from typing import Any, NamedTuple

from torchwick._timing import counts_as_data, waits

from . import backward


class Spent(NamedTuple):
    """In nanoseconds. busy is the time until the gradients were ready, less any wait for peers before that."""

    total: int
    busy: int
    data: int
    exchange: int


class StepClock:
    def __init__(self) -> None:
        self._step_began = self._backward_ended = 0
        self._busy = self._exchange = 0

    def attach(self) -> None:
        from torch.utils.data import dataloader

        iterator = getattr(dataloader, "_BaseDataLoaderIter", None)
        if iterator:
            iterator.__next__ = counts_as_data(iterator.__next__)

    def watch_gradients(self, optimizer: Any) -> None:
        """The first parameter gets its gradient about last, and DDP waits for peers only after that."""
        import torch

        # TorchRec's optimizers also list sharded tables, which get no gradient.
        listed = (p for group in optimizer.param_groups for p in group["params"])
        parameters: Any = (p for p in listed if isinstance(p, torch.nn.Parameter))
        first = next((p for p in parameters if p.requires_grad and p.is_leaf), None)
        if first is not None:
            first.register_post_accumulate_grad_hook(self._after_gradient)

    def end_step(self) -> Spent:
        """Returns the time since the last call, and zeros at the first."""
        now = time.monotonic_ns()
        spent = Spent(now - self._step_began, self._busy, waits.data, waits.exchange + self._exchange)
        is_first = self._step_began == 0
        self._step_began = now
        self._busy = self._exchange = waits.data = waits.exchange = 0
        return Spent(0, 0, 0, 0) if is_first else spent

    def _after_gradient(self, _: object) -> None:
        self._busy = time.monotonic_ns() - self._step_began - waits.exchange - self._exchange
        # A library may run a parameter's hooks outside of any backward pass.
        with contextlib.suppress(RuntimeError):
            backward.call_after(self._before_ddp_waits)

    def _before_ddp_waits(self) -> None:
        """DDP waits for its buckets in a callback of its own, which runs between this one and the next."""
        self._backward_ended = time.monotonic_ns()
        backward.call_after(self._after_ddp_has_waited)

    def _after_ddp_has_waited(self) -> None:
        self._exchange += time.monotonic_ns() - self._backward_ended
