"""Adds up one bucket of gradients over all ranks: first within each executor, and then among executors.

A sum is begun and later finished, so that the network can work in between. All ranks must do both in the same order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from . import rows
from .leaders import Leaders
from .peers import Combine, Peers
from .tables import Original

Finish = Callable[[], torch.Tensor]

# If more of a bucket's lines are touched than this, picking them out takes longer than sending all.
MOST_TOUCHED = 1 / 3


class Exchange:
    def __init__(self, peers: Peers, has_other_executors: bool, leaders: Leaders | None) -> None:
        """Only a leader has leaders."""
        self.peers = peers
        self.has_other_executors = has_other_executors
        self._leaders = leaders
        # Among several executors, the other ranks get only the sum over all, from their leader.
        self._needs_executors_sum = leaders is not None or not has_other_executors

    def begin_dense(self, tensor: torch.Tensor, scale: float) -> Finish:
        return self._begin_reduce(tensor, torch.add, dist.ReduceOp.SUM, scale)

    def begin_touched(self, tensor: torch.Tensor, scale: float, original: Original | None) -> Finish | None:
        """Sends only the lines that some rank has touched. It returns None, on all ranks, if those are too many."""
        lines = rows.Lines(tensor)
        touched = rows.marked(self._begin_reduce(lines.mark_touched(), torch.bitwise_or, dist.ReduceOp.BOR)())
        if len(touched) > MOST_TOUCHED * lines.count:
            return None
        finish_taken = self.begin_dense(lines.take(touched), scale)

        def finish() -> torch.Tensor:
            taken = finish_taken()
            lines.put(touched, taken)
            if original:
                original.put(touched, taken)
            return tensor

        return finish

    def sum_sparse(self, gradient: torch.Tensor, scale: float) -> torch.Tensor:
        """The result is coalesced, as Gloo's is."""
        if gradient.sparse_dim() != 1:
            gradient = gradient.to_dense().to_sparse(1)
        table_rows, width = gradient.shape
        numbers = gradient._indices()[0]
        values = gradient._values()
        # Every rank goes through what all have sent, so with many ranks it pays to send less.
        if self.peers.size > 2:
            numbers, values = rows.coalesce(numbers, values, table_rows)
        numbers, values = self._concatenate_rows(numbers, values, width)
        if self._needs_executors_sum:
            numbers, values = rows.coalesce(numbers, values, table_rows)
        if self._leaders:
            numbers, values = rows.coalesce(*self._leaders.concatenate_rows(numbers, values), table_rows)
        if self.has_other_executors:
            count = len(numbers) if self._leaders else 0
            numbers, values = self._concatenate_rows(numbers[:count], values[:count], width)
        values.mul_(scale)
        total = torch.sparse_coo_tensor(numbers[None], values, gradient.shape, device="cpu", check_invariants=False)
        return total._coalesced_(True)

    def _concatenate_rows(
        self, numbers: torch.Tensor, values: torch.Tensor, width: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        numbers = self.peers.concatenate(numbers)
        return numbers, self.peers.concatenate(values.reshape(-1)).view(len(numbers), width)

    def _begin_reduce(self, tensor: torch.Tensor, combine: Combine, operation: Any, scale: float = 1) -> Finish:
        """combine and operation are the same thing, for the peers and for the leaders."""
        self.peers.reduce(tensor, combine, scale, self._needs_executors_sum)
        work = self._leaders.begin_reduce(tensor, operation) if self._leaders and len(tensor) > 0 else None

        def finish() -> torch.Tensor:
            if work:
                work.wait()
            if self.has_other_executors:
                self.peers.broadcast(tensor)
            return tensor

        return finish
