"""Collectives among the ranks of one executor, through memory that they share.

Each rank has two outboxes there, which it fills in turn. After it has filled one, it meets its peers: it sends each a
short message on a socket, and waits for theirs. Then it reads their outboxes. No peer can still be reading an outbox
when its owner fills it again, since another meeting lies in between.

The sockets let a waiting rank sleep, tell it when a peer has died, and order the memory's writes on any processor.
"""

from __future__ import annotations

import math
import mmap
import os
import select
import struct
import time
from collections.abc import Callable

import torch

from .channels import Channels

# What a rank is working on, and a number that it tells its peers.
MESSAGE = struct.Struct("qq")
# A peer is often only microseconds behind, which is less than it takes to fall asleep and be woken.
SPIN_SECONDS = 100e-6
# A piece of this size is still in the processor's cache when the peers read it.
PIECE_BYTES = 1 << 20
# Up to this size, a second meeting costs more than it saves to split the adding among the ranks.
SMALL_BYTES = 64 << 10

Combine = Callable[..., torch.Tensor]


class ExchangeError(RuntimeError):
    """Package diagnose knows its texts for a peer that is gone or late."""


class Peers:
    def __init__(self, channels: Channels, local_rank: int, first_rank: int) -> None:
        assert channels.memory is not None
        self.local_rank = local_rank
        self.size = len(channels.sockets) + 1
        self.timeout = math.inf
        # Ranks that meet must have the same topic, or else they would add up what does not belong together.
        self.topic = 0
        # An exchange that was cut short leaves the ranks out of step for good.
        self.is_broken = False
        self._first_rank = first_rank
        self._sockets = dict(sorted(channels.sockets.items()))
        self._polls = {peer: select.poll() for peer in self._sockets}
        for peer, poll in self._polls.items():
            poll.register(self._sockets[peer], select.POLLIN)
        self._memory = torch.frombuffer(mmap.mmap(channels.memory, 0), dtype=torch.uint8)
        self._outbox_bytes = len(self._memory) // (2 * self.size * mmap.PAGESIZE) * mmap.PAGESIZE
        self._outboxes: dict[torch.dtype, list[tuple[torch.Tensor, ...]]] = {}
        self._turn = 0

    def reduce(self, tensor: torch.Tensor, combine: Combine, scale: float, needs_result: bool) -> None:
        """Replaces a flat tensor by the combination of all ranks' scaled ones, which is made in the ranks' order.

        A rank that needs no result only does its share of the work, and keeps its tensor.
        """
        if self.size == 1:
            copy_scaled(tensor, scale, tensor)
            return
        for piece in self._pieces(tensor):
            outboxes = self._next_outboxes(piece.dtype)
            copy_scaled(piece, scale, outboxes[self.local_rank][: len(piece)])
            self._meet()
            if self.size > 2 and piece.nbytes > SMALL_BYTES:
                slices = self._combine_slices(outboxes, combine, len(piece))
                if needs_result:
                    torch.cat(slices, out=piece)
            elif needs_result:
                combine_all([outbox[: len(piece)] for outbox in outboxes], combine, piece)

    def _combine_slices(self, inputs: tuple[torch.Tensor, ...], combine: Combine, length: int) -> list[torch.Tensor]:
        """Each rank combines one slice for all, so that its work does not grow with the number of ranks."""
        edges = [length * rank // self.size for rank in range(self.size + 1)]
        start, end = edges[self.local_rank : self.local_rank + 2]
        results = self._next_outboxes(inputs[0].dtype)
        combine_all([outbox[start:end] for outbox in inputs], combine, results[self.local_rank][: end - start])
        self._meet()
        return [result[: edges[rank + 1] - edges[rank]] for rank, result in enumerate(results)]

    def broadcast(self, tensor: torch.Tensor) -> None:
        """Overwrites a flat tensor with the first rank's."""
        if self.size == 1:
            return
        for piece in self._pieces(tensor):
            outbox = self._next_outboxes(piece.dtype)[0][: len(piece)]
            if self.local_rank == 0:
                outbox.copy_(piece)
            self._meet()
            if self.local_rank != 0:
                piece.copy_(outbox)

    def concatenate(self, tensor: torch.Tensor) -> torch.Tensor:
        """Joins the ranks' flat tensors, which may differ in length."""
        if self.size == 1:
            return tensor
        room = self._outbox_bytes // tensor.element_size()
        outboxes, lengths = self._post(tensor[:room], len(tensor))
        if max(lengths) <= room:
            return torch.cat([outbox[:length] for outbox, length in zip(outboxes, lengths)])
        joined = tensor.new_empty(sum(lengths))
        for start in range(0, max(lengths), room):
            if start > 0:
                outboxes, _ = self._post(tensor[start : start + room], len(tensor))
            for outbox, part in zip(outboxes, torch.split(joined, lengths)):
                piece = part[start : start + room]
                piece.copy_(outbox[: len(piece)])
        return joined

    def _post(self, piece: torch.Tensor, number: int) -> tuple[tuple[torch.Tensor, ...], list[int]]:
        outboxes = self._next_outboxes(piece.dtype)
        outboxes[self.local_rank][: len(piece)].copy_(piece)
        return outboxes, self._meet(number)

    def _pieces(self, tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
        length = min(PIECE_BYTES, self._outbox_bytes) // tensor.element_size()
        return (tensor,) if len(tensor) <= length else torch.split(tensor, length)

    def _next_outboxes(self, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
        """Returns the outboxes whose turn it is, one for each rank."""
        if dtype not in self._outboxes:
            used = self._memory[: 2 * self.size * self._outbox_bytes]
            self._outboxes[dtype] = [turn.unbind() for turn in used.view(dtype).view(2, self.size, -1)]
        self._turn = 1 - self._turn
        return self._outboxes[dtype][self._turn]

    def _meet(self, number: int = 0) -> list[int]:
        """Waits until all ranks have come here, and returns each one's number."""
        numbers = [number] * self.size
        message = MESSAGE.pack(self.topic, number)
        try:
            for peer in self._sockets:
                os.write(self._sockets[peer], message)
            for peer in self._sockets:
                numbers[peer] = self._receive(peer)
        except ConnectionError:
            raise self._error(peer, "has closed its connection") from None
        return numbers

    def _receive(self, peer: int) -> int:
        poll = self._polls[peer].poll
        began = time.monotonic()
        while not poll(0) and time.monotonic() - began < SPIN_SECONDS:
            os.sched_yield()
        while not poll(1000):
            if time.monotonic() - began > self.timeout:
                raise self._error(peer, f"has not come within the process group's timeout of {self.timeout:g} s")
        message = os.read(self._sockets[peer], MESSAGE.size)
        if not message:
            raise ConnectionResetError
        topic, number = MESSAGE.unpack(message)
        if topic != self.topic:
            raise self._error(peer, "has other gradients: all ranks must train the same DDP modules in the same order")
        return int(number)

    def _error(self, peer: int, problem: str) -> ExchangeError:
        return ExchangeError(f"in the exchange of gradients, rank {self._first_rank + peer} {problem}")


def copy_scaled(source: torch.Tensor, scale: float, target: torch.Tensor) -> None:
    if scale != 1:
        torch.mul(source, scale, out=target)
    elif source is not target:
        target.copy_(source)


def combine_all(parts: list[torch.Tensor], combine: Combine, result: torch.Tensor) -> None:
    combine(parts[0], parts[1], out=result)
    for part in parts[2:]:
        combine(result, part, out=result)
