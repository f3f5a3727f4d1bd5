"""Adds up the time that this process waits, so that a run's status can say where a step's time goes."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Waits(threading.local):
    """In nanoseconds. Each thread has its own, since one that reads ahead does not hold the training up."""

    data = 0
    exchange = 0


waits = Waits()


def counts_as_data(take_batch: Callable[[Any], T]) -> Callable[[Any], T]:
    """Decorates the __next__ of an iterator over batches."""

    @functools.wraps(take_batch)
    def timed(iterator: Any) -> T:
        # Setting the sum, and not adding to it, counts a loader only once if it reads from another.
        before = waits.data - time.monotonic_ns()
        try:
            return take_batch(iterator)
        finally:
            waits.data = before + time.monotonic_ns()

    return timed
