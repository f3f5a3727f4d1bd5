"""The client of the executor's agent, which owns the memory that saves are copied into."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import _position, _state, _world


class AgentError(RuntimeError):
    """The agent has refused a call, or is gone."""


class Client(threading.local):
    """Each thread has its own connection, so that a save in the background does not delay a report."""

    pid = 0
    connection: socket.socket
    answers: Any

    def call(self, name: str, **arguments: Any) -> Any:
        request = {"call": name, "rank": _world.place().local_rank, "pid": os.getpid(), **arguments}
        try:
            if self.pid != os.getpid():
                self.connect()
            # pid is 0 until the answer has come, so that a signal handler that calls meanwhile opens a new connection.
            connection, answers, self.pid = self.connection, self.answers, 0
            connection.sendall(json.dumps(request).encode() + b"\n")
            line = answers.readline()
        except OSError as error:
            raise AgentError(f"torchwick's agent does not answer: {error}") from error
        if not line:
            raise AgentError("torchwick's agent is gone")
        self.connection, self.answers, self.pid = connection, answers, os.getpid()
        reply = json.loads(line)
        if "error" in reply:
            raise AgentError(reply["error"])
        return reply["answer"]

    def connect(self) -> None:
        folder, name = os.path.split(os.environ["TORCHWICK_AGENT"])
        # A socket's address must be short and the folder's path may be long, so it is reached through a descriptor.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            self.connection = socket.socket(socket.AF_UNIX)
            self.connection.settimeout(None)
            self.connection.connect(f"/proc/self/fd/{descriptor}/{name}")
        finally:
            os.close(descriptor)
        self.answers = self.connection.makefile("rb")


client = Client()


class Agent:
    @contextlib.contextmanager
    def saving(
        self, kind: str, sizes: dict[str, int], step: int | None, notes: _state.Notes
    ) -> Iterator[dict[str, Any]]:
        destination = client.call("begin", kind=kind, sizes=sizes)
        try:
            yield destination
        except BaseException:
            with contextlib.suppress(AgentError):
                client.call("abort")
            raise
        # If the gang is to grow at this save, the call lasts until the agent stops this rank.
        client.call(
            "finish",
            step=step,
            reason=notes.get("position_unknown", ""),
            between_passes=_position.is_between_passes(notes["positions"]),
        )

    def save(self, packed: _state.Packed | None, per_rank: bool, step: int | None, notes: _state.Notes) -> None:
        with self.saving(
            "per_rank" if per_rank else "state", packed.sizes if packed else {}, step, notes
        ) as destination:
            if packed and "files" in destination:
                packed.write(destination["files"])

    @contextlib.contextmanager
    def folder(self, step: int | None, notes: _state.Notes) -> Iterator[Path]:
        """The notes are read when the block has ended."""
        with self.saving("files", {}, step, notes) as destination:
            yield Path(destination["folder"])

    def newest(self) -> _state.Found | None:
        found = client.call("load")
        if not found["folder"]:
            return None
        checksums = found.get("checksums", {})
        return _state.Found(Path(found["folder"]), found["incidental"], found["position_unknown"], checksums=checksums)

    def report(self, metrics: dict[str, float]) -> None:
        client.call("report", metrics={name: repr(value) for name, value in metrics.items()})
