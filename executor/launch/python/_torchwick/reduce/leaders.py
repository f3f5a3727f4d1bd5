"""Collectives among executors. Only the first rank of each, its leader, takes part, so one copy crosses the network."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist


class Leaders:
    def __init__(self, group: Any) -> None:
        self._group = group

    def begin_reduce(self, tensor: torch.Tensor, operation: Any) -> Any:
        """Returns Gloo's work, which goes on in the background."""
        return dist.all_reduce(tensor, operation, self._group, async_op=True)

    def concatenate_rows(self, rows: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Joins the executors' row numbers, and the values of those rows."""
        counts = [int(count) for count in self._gather(rows.new_tensor([len(rows)]))]
        most = max(counts)
        if most == 0:
            return rows, values
        # Gloo gathers only tensors of one size.
        padding = most - len(rows)
        all_rows = self._gather(torch.nn.functional.pad(rows, (0, padding)))
        all_values = self._gather(torch.nn.functional.pad(values, (0, 0, 0, padding)))
        return (
            torch.cat([part[:count] for part, count in zip(all_rows, counts)]),
            torch.cat([part[:count] for part, count in zip(all_values, counts)]),
        )

    def _gather(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(self._group.size())]
        dist.all_gather(parts, tensor, self._group)
        return parts
