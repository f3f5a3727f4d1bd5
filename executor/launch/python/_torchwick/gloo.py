"""Keeps Gloo's teardown from hanging or aborting a rank that has done its work.

After a collective has returned, Gloo's worker thread still needs the GIL to let go of its tensors. Whoever
frees the backend joins that thread, and DDP does so with the GIL held: a deadlock. A worker that still
waits for the GIL when the interpreter ends aborts the process.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
import weakref
from typing import Any

from . import teardown

SETTLE_SECONDS = 2


def guard_teardown() -> None:
    """Comes after the import of torch. It does nothing where teardown.py rules the patch out."""
    if not teardown.may_patch_torch():
        return
    from torch.distributed import distributed_c10d

    make_group = getattr(distributed_c10d, "_new_process_group_helper", None)
    if make_group is None or not distributed_c10d.is_gloo_available():
        return
    from torch._C._distributed_c10d import ProcessGroupGloo

    @functools.wraps(make_group)
    def make_guarded_group(*args: Any, **kwargs: Any) -> Any:
        before = thread_ids()
        made = make_group(*args, **kwargs)
        # A rank outside the group gets no group, and a group for NCCL alone has no backend for the CPU.
        with contextlib.suppress(AttributeError, RuntimeError):
            backend = cpu_backend(made[0])
            if isinstance(backend, ProcessGroupGloo):
                # This runs when Python lets go of the group, which is before DDP's reducer does, or else at exit.
                weakref.finalize(made[0], let_workers_settle, thread_ids() - before, backend)
        return made

    distributed_c10d._new_process_group_helper = make_guarded_group


def cpu_backend(group: Any) -> Any:
    import torch

    backend = group._get_backend(torch.device("cpu"))
    # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps it.
    return getattr(backend, "wrapped_pg", backend)


def thread_ids() -> set[str]:
    return set(os.listdir("/proc/self/task"))


def let_workers_settle(threads: set[str], _kept_until_then: object) -> None:
    """Waits until none of the threads is running. Reading /proc frees the GIL, so a worker that wants it gets it.

    Each is looked at twice, since a worker may sleep on a lock that another has only just given up.
    """
    deadline = time.monotonic() + SETTLE_SECONDS
    while any(map(is_running, [*threads, *threads])) and time.monotonic() < deadline:
        time.sleep(0.001)


def is_running(thread: str) -> bool:
    try:
        with open(f"/proc/self/task/{thread}/stat", "rb") as stat:
            return stat.read().rpartition(b") ")[2].startswith((b"R", b"D"))
    except OSError:
        return False
