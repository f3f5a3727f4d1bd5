"""Decides whether to patch a rank's teardown, and holds the patch to libc's. gloo.py has the one to torch's.

Both rely on behaviour that no interface promises. So each applies only to the versions for which it is known to be
right, and TORCHWICK_TEARDOWN_PATCHES=0 turns both off.
"""

from __future__ import annotations

import os
import re
import sys

SWITCH = "TORCHWICK_TEARDOWN_PATCHES"

# Major and minor versions, both ends included. Before NEWEST_TORCH is raised, check that the new release still has the
# private names that gloo.py, backward.py and the package reduce use, and that its C++ destructors only free memory.
OLDEST_TORCH = (2, 1)
NEWEST_TORCH = (2, 13)

# The oldest glibc for which torch is built. Later releases of the same major version keep its binary interface.
OLDEST_GLIBC = (2, 17)


def major_minor(version: str) -> tuple[int, int]:
    """Reads a version such as "2.1.2+cpu". It is (0, 0) for any other text."""
    found = re.match(r"(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def may_patch_torch() -> bool:
    """It is false if torch has not been imported."""
    return os.environ.get(SWITCH) != "0" and is_known_torch()


def is_known_torch() -> bool:
    version = str(getattr(sys.modules.get("torch"), "__version__", ""))
    return OLDEST_TORCH <= major_minor(version) <= NEWEST_TORCH


def glibc_version() -> tuple[int, int]:
    """It is (0, 0) for another C library, such as musl."""
    try:
        described = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        return 0, 0
    return major_minor(described.removeprefix("glibc "))


def skip_native_destructors() -> None:
    """Makes a rank end just before the C++ destructors of the libraries that are loaded so far.

    Those are torch's, and take long only to free memory. glibc runs exit handlers from the last registered to the
    first, after all of Python's own ending, and passes the exit status to one that on_exit has registered. So _exit,
    registered here, cuts off the earlier handlers, while those of libraries that are loaded later still run.
    """
    glibc = glibc_version()
    if not may_patch_torch() or glibc < OLDEST_GLIBC or glibc[0] != OLDEST_GLIBC[0]:
        return
    import ctypes

    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)
    # _exit does not flush C's buffered output, so this handler does, just before it.
    libc["__cxa_atexit"](libc.fflush, None, None)
