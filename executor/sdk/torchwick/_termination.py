"""Tells the agent when a script's own handler takes a SIGTERM from outside.

The usual handler saves and exits with status 0, which would look like the end of the training.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from . import _world
from ._agent import AgentError, client

# Holds the id of the process that watches. Those that it starts are its own to end, so they do not watch.
WATCHER = "TORCHWICK_WATCHES_SIGTERM"

set_handler = signal.signal
get_handler = signal.getsignal
has_signalled_itself = False


class Handler:
    """Stands in front of the script's handler."""

    def __init__(self, scripts: Callable[..., Any]) -> None:
        self.scripts = scripts

    def __call__(self, *arguments: Any) -> Any:
        if os.environ.get(WATCHER) == str(os.getpid()) and not has_signalled_itself:
            with contextlib.suppress(AgentError):
                client.call("terminated")
        return self.scripts(*arguments)


def unwrap(handler: Any) -> Any:
    return handler.scripts if isinstance(handler, Handler) else handler


@functools.wraps(set_handler)
def set_watched_handler(signalnum: int, handler: Any) -> Any:
    if signalnum == signal.SIGTERM and callable(handler):
        handler = Handler(handler)
        note_own_signals()
    return unwrap(set_handler(signalnum, handler))


@functools.wraps(get_handler)
def get_scripts_handler(signalnum: int) -> Any:
    return unwrap(get_handler(signalnum))


@functools.cache
def note_own_signals() -> None:
    """A script may end its own training by SIGTERM, and Python does not say who has sent a signal."""

    def noting(send: Callable[..., None], is_own: Callable[..., bool]) -> Callable[..., None]:
        @functools.wraps(send)
        def note_and_send(*arguments: int) -> None:
            global has_signalled_itself
            if arguments[-1] == signal.SIGTERM and is_own(*arguments):
                has_signalled_itself = True
            send(*arguments)

        return note_and_send

    os.kill = noting(os.kill, lambda pid, _: pid in (0, os.getpid()))
    os.killpg = noting(os.killpg, lambda group, _: group in (0, os.getpgrp()))
    signal.raise_signal = noting(signal.raise_signal, lambda _: True)


def watch() -> None:
    if not _world.has_agent() or WATCHER in os.environ:
        return
    os.environ[WATCHER] = str(os.getpid())
    signal.signal = set_watched_handler
    signal.getsignal = get_scripts_handler
    present = get_handler(signal.SIGTERM)
    if callable(present) and threading.current_thread() is threading.main_thread():
        set_watched_handler(signal.SIGTERM, present)
