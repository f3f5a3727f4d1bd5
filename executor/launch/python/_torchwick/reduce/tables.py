"""Finds the large tables in a bucket, and spares DDP a copy of their gradients."""

from __future__ import annotations

from typing import Any, NamedTuple, Optional

import numpy as np
import torch

from .. import backward
from . import rows

# A parameter of this size is exchanged by itself. Its lines then begin where its rows do, so fewer are touched.
OWN_PART_BYTES = 8 << 20

# A gradient's address, and the count of its changes.
Stamp = Optional[tuple[int, int]]


def stamp_of(parameter: torch.Tensor) -> Stamp:
    """Is None unless the gradient is a plain tensor, which has the same bytes as its copy in a bucket."""
    gradient = parameter.grad
    if type(gradient) is not torch.Tensor or gradient.is_sparse or gradient.requires_grad:
        return None
    if gradient.dtype != parameter.dtype or not gradient.is_contiguous() or not parameter.is_contiguous():
        return None
    return gradient.data_ptr(), gradient._version


class Original:
    """A table's gradient, which DDP has copied into a bucket and is going to copy back whole."""

    def __init__(self, parameter: torch.Tensor, stamp: Stamp, in_bucket: torch.Tensor) -> None:
        self._parameter = parameter
        self._stamp = stamp
        self._in_bucket = in_bucket

    def put(self, numbers: np.ndarray, taken: torch.Tensor) -> None:
        """Writes the lines that the exchange has changed in the bucket, in place of DDP's copy of all.

        DDP skips the copy if the gradient is the bucket's own memory, so the parameter has that until DDP is done.
        Both hold the average by then. The result is thus right whenever DDP copies, and whichever the parameter has.
        """
        if stamp_of(self._parameter) != self._stamp:
            return
        gradient: Any = self._parameter.grad
        rows.Lines(gradient.view(-1)).put(numbers, taken)
        self._parameter.grad = self._in_bucket

        def give_back() -> None:
            if self._parameter.grad is self._in_bucket:
                self._parameter.grad = gradient

        backward.call_after_ddp(give_back)


class Part(NamedTuple):
    """A flat piece of a bucket, or a whole sparse one."""

    gradients: torch.Tensor
    original: Original | None = None
    # The parameter that a sparse bucket belongs to.
    sparse_table: torch.Tensor | None = None


class Tables:
    """Those of one DDP module."""

    def __init__(self, ddp: Any) -> None:
        # By a parameter's id: the stamp that its gradient had just before DDP copied it.
        self._stamps: dict[int, Stamp] = {}
        # With the first two, DDP leaves alone the gradient of a parameter that no rank has used.
        if ddp.find_unused_parameters or ddp.static_graph or ddp.gradient_as_bucket_view:
            return
        # These leave out what DDP is told to ignore, such as TorchRec's sharded tables.
        for parameter in ddp._module_parameters:
            if parameter.requires_grad and parameter.numel() * parameter.element_size() >= OWN_PART_BYTES:
                parameter.register_post_accumulate_grad_hook(self._note)

    def _note(self, parameter: torch.Tensor) -> None:
        self._stamps[id(parameter)] = stamp_of(parameter)

    def split(self, bucket: Any) -> list[Part]:
        """All ranks get parts of the same sizes."""
        buffer = bucket.buffer()
        if buffer.is_sparse:
            return [Part(buffer, sparse_table=bucket.parameters()[0])]
        if buffer.nbytes < OWN_PART_BYTES:
            return [Part(buffer)]
        parts = []
        start = 0
        for parameter, in_bucket in zip(bucket.parameters(), bucket.gradients()):
            if in_bucket.nbytes < OWN_PART_BYTES:
                continue
            offset = in_bucket.storage_offset() - buffer.storage_offset()
            stamp = self._stamps.pop(id(parameter), None)
            # Under join, a rank that has no more data sends zeros from outside of any backward pass.
            original = Original(parameter, stamp, in_bucket) if stamp and backward.is_running() else None
            parts.append(Part(buffer[start:offset]))
            parts.append(Part(in_bucket.view(-1), original))
            start = offset + in_bucket.numel()
        parts.append(Part(buffer[start:]))
        return [part for part in parts if len(part.gradients) > 0]
