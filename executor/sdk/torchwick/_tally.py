"""Keeps the agent's account of this process's passes. Package executor/passes is the other end."""

from __future__ import annotations

import mmap
import os
import struct
import tempfile
from typing import Any

from . import _world
from ._agent import line

# For each pass: the rows that this process's rank has been handed, and the batches that steps have used.
SLOT = struct.Struct("qq")
ROWS, TRAINED = 0, 1


class Tally:
    """Without an agent it does nothing."""

    def __init__(self) -> None:
        self.path = ""
        self.counts: Any = []
        self.changed: dict[int, dict[str, Any]] = {}
        self.told: dict[str, Any] = {}

    def grow(self, passes: int) -> None:
        """The counts change with every batch, so they are in a file that the agent reads when it needs them."""
        if not _world.has_agent():
            self.counts += [0] * (2 * passes - len(self.counts))
            return
        if not self.path:
            descriptor, self.path = tempfile.mkstemp(prefix="tally", dir=os.path.dirname(os.environ["TORCHWICK_AGENT"]))
            os.close(descriptor)
        with open(self.path, "a+b") as file:
            # Written, not just sized: a full disk must show here, and not as SIGBUS later.
            file.write(bytes(passes * SLOT.size - file.tell()))
            file.flush()
            self.counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    def set(self, index: int, word: int, value: int) -> None:
        self.counts[2 * index + word] = value

    def tell(self, standing: dict[str, Any]) -> None:
        """Sends the passes that have changed, and the rest if anything has."""
        if _world.has_agent() and (self.changed or standing != self.told):
            worker = _world.loader_worker()
            entry = {"tally": self.path, "worker": worker and worker[0], "changed": self.changed, **standing}
            line.call("passes", passes=entry)
        self.changed, self.told = {}, standing
