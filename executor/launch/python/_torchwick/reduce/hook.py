"""The communication hook of one DDP module."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from torchwick import _timing

from .. import backward
from . import rows
from .exchange import Exchange, Finish
from .peers import ExchangeError
from .tables import Part, Tables

# A smaller part of a bucket is sent whole, without a look at which of its lines are touched.
LEAST_TABLE_BYTES = 2 << 20
# A part that had most of its lines touched is sent whole for so many steps before the next look.
STEPS_BETWEEN_LOOKS = 100


class Bucket(NamedTuple):
    """The future is DDP's, and gets the sum in the buffer, or for a sparse one in a new tensor."""

    buffer: torch.Tensor
    parts: list[Part]
    finishes: list[Finish]
    future: Any

    def finish(self) -> None:
        totals = [finish() for finish in self.finishes]
        self.future.set_result(totals[0] if self.buffer.is_sparse else self.buffer)


class Hook:
    def __init__(self, ddp: Any, number: int, exchange: Exchange, announce: Callable[[str], None]) -> None:
        """number tells the script's DDP modules apart. announce is told why Gloo is used, or "" if it is not."""
        # A reducer takes only one hook in its life, so one that the script registers later is called from here.
        self.scripts_hook: Callable[[Any], Any] | None = None
        self._ddp = weakref.ref(ddp)
        self._group = weakref.ref(ddp.process_group)
        self._number = number
        self._exchange = exchange
        self._announce = announce
        self._tables = Tables(ddp)
        # Within one executor, waiting for peers before the last bucket would gain nothing. With unused parameters,
        # ranks complete a bucket at different points, and one that waited could block a collective of the model's own.
        self._begins_early = exchange.has_other_executors and not ddp.find_unused_parameters
        self._waiting: list[Bucket] = []
        self._begun: list[Bucket] = []
        self._parts_begun = 0
        self._scale = 1.0
        self._steps_until_look: dict[tuple[int, int], int] = {}

    def run(self, bucket: Any) -> Any:
        """Returns the future of the bucket's average."""
        ddp: Any = self._ddp()
        if self.scripts_hook:
            self._announce("the script has a communication hook of its own")
            return self.scripts_hook(bucket)
        if ddp.process_group is not self._group():
            self._announce("the script has given DDP another process group")
            return allreduce_hook(ddp.process_group, bucket)
        self._announce("")
        peers = self._exchange.peers
        if peers.is_broken:
            raise ExchangeError("an earlier exchange of gradients was cut short, so the ranks are out of step")
        began = time.monotonic_ns()
        peers.is_broken = True
        with torch.no_grad():
            future = self._take(bucket, ddp)
        peers.is_broken = False
        _timing.waits.exchange += time.monotonic_ns() - began
        return future

    def _take(self, bucket: Any, ddp: Any) -> Any:
        if bucket.index() == 0:
            # A backward pass that has raised may have left buckets behind.
            self._waiting.clear()
            self._begun.clear()
            self._parts_begun = 0
        future: Any = torch.futures.Future()
        self._waiting.append(Bucket(bucket.buffer(), self._tables.split(bucket), [], future))
        if self._begins_early or bucket.is_last():
            for waiting in self._waiting:
                waiting.finishes.extend(self._begin(part, ddp) for part in waiting.parts)
                self._begun.append(waiting)
            self._waiting.clear()
        if bucket.is_last():
            for begun in self._begun:
                begun.finish()
            self._begun.clear()
        return future

    def _begin(self, part: Part, ddp: Any) -> Finish:
        index = self._parts_begun
        self._parts_begun += 1
        gradients = part.gradients
        exchange = self._exchange
        exchange.peers.topic = hash((self._number, index, gradients.numel()))
        if index == 0:
            self._scale = 1 / self._count_ranks(ddp)
        if part.sparse_table is not None:
            total = exchange.sum_sparse(gradients, self._scale)
            if backward.is_running():
                # DDP's copies would push the rows out of the cache again.
                backward.call_after_ddp(functools.partial(rows.prefetch, part.sparse_table, total))
            return lambda: total
        if gradients.nbytes >= LEAST_TABLE_BYTES:
            # The length is part of the key, since DDP arranges its buckets anew after the first step.
            key = index, len(gradients)
            self._steps_until_look[key] = self._steps_until_look.get(key, 0) - 1
            if self._steps_until_look[key] < 0:
                finish = exchange.begin_touched(gradients, self._scale, part.original)
                if finish:
                    return finish
                self._steps_until_look[key] = STEPS_BETWEEN_LOOKS
        return exchange.begin_dense(gradients, self._scale)

    def _count_ranks(self, ddp: Any) -> int:
        """Under join(divide_by_initial_world_size=False), the average leaves out the ranks that have no more data."""
        if not ddp._join_config.enable or ddp._divide_by_initial_world_size:
            return int(ddp.process_group.size())
        # Those send their zeros from outside of any backward pass.
        is_training = torch.tensor([int(backward.is_running())], device="cpu")
        finish = self._exchange.begin_dense(is_training, 1)
        return max(1, int(finish()))
