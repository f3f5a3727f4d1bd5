"""The arithmetic for gradients of tables, of which a step touches few rows."""

from __future__ import annotations

import numpy as np
import torch

# A dense gradient is looked at in lines of this size, whatever the width of its rows.
LINE_BYTES = 64
LINE = np.dtype((np.void, LINE_BYTES))
# So many lines are scanned at a time, which keeps what lies between the comparisons in the cache.
SCAN_LINES = 1 << 15
# More rows than fill this would leave the processor's cache again before they are used.
MOST_PREFETCHED_BYTES = 8 << 20


class Lines:
    """A flat tensor as whole lines, and a tail that is shorter than one."""

    def __init__(self, tensor: torch.Tensor) -> None:
        length = LINE_BYTES // tensor.element_size()
        self.count = len(tensor) // length
        self.tail = tensor[self.count * length :]
        self._lines = tensor[: self.count * length].view(torch.uint8).numpy().view(LINE)

    def mark_touched(self) -> torch.Tensor:
        """Returns a bit for each line, which is set unless all of the line's bits are zero.

        Looking at the numbers is right for any model. The ids in a batch would miss tied weights and penalties.
        """
        touched = np.empty(self.count, dtype=bool)
        for start in range(0, self.count, SCAN_LINES):
            # Longer words would be slower, since a table may begin at any float of a bucket.
            words = self._lines[start : start + SCAN_LINES].view(np.uint32)
            # Each answer is a byte. So a line's sixteen are read as two numbers, and the answers for those as one.
            halves = (words != 0).view(np.uint64) != 0
            np.not_equal(halves.view(np.uint16), 0, out=touched[start : start + SCAN_LINES])
        return torch.from_numpy(np.packbits(touched))

    def take(self, numbers: np.ndarray) -> torch.Tensor:
        """Returns a flat copy of these lines, followed by the tail."""
        taken = self.tail.new_empty(len(numbers) * LINE_BYTES // self.tail.element_size() + len(self.tail))
        lines = Lines(taken)
        # The numbers are in range. The default mode would go through a buffer, in case that they were not.
        self._lines.take(numbers, out=lines._lines, mode="clip")
        lines.tail.copy_(self.tail)
        return taken

    def put(self, numbers: np.ndarray, taken: torch.Tensor) -> None:
        lines = Lines(taken)
        self._lines.put(numbers, lines._lines)
        self.tail.copy_(lines.tail)


def marked(bits: torch.Tensor) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(bits.numpy()).view(bool))


def coalesce(rows: torch.Tensor, values: torch.Tensor, table_rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Sorts the rows, and adds up the values of equal ones in the order in which they come.

    This takes a quarter of the time of torch's own coalesce.
    """
    if len(rows) == 0:
        return rows, values
    # With its position in its low bits, a plain sort of a row's number is stable, and numpy's is vectorized.
    position_bits = len(rows).bit_length()
    if table_rows.bit_length() + position_bits > 63:
        raise OverflowError(f"{len(rows)} rows of a table of {table_rows} are too many: set python.fast_reduce: false")
    keys = rows.numpy() << position_bits | np.arange(len(rows))
    keys.sort()
    order = keys & ((1 << position_bits) - 1)
    in_order = keys >> position_bits
    starts = np.flatnonzero(np.diff(in_order, prepend=-1) != 0)
    sums = torch.nn.functional.embedding_bag(torch.from_numpy(order), values, torch.from_numpy(starts), mode="sum")
    return torch.from_numpy(in_order[starts]), sums


def prefetch(table: torch.Tensor, gradient: torch.Tensor) -> None:
    """Brings the rows that a sparse gradient is about to update into the processor's cache. It changes nothing.

    An optimizer waits for each row in turn, which takes most of its time. embedding_bag asks for many at once.
    """
    if table.is_contiguous() and gradient._values().nbytes <= MOST_PREFETCHED_BYTES:
        numbers = gradient._indices()[0]
        torch.nn.functional.embedding_bag(numbers, table.detach(), numbers.new_zeros(1), mode="sum")
