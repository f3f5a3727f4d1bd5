"""What the agent gives a rank for the exchange of gradients. executor/launch/exchange.go makes it."""

from __future__ import annotations

import os


class Channels:
    """Holds descriptors: of the shared memory, if there is any, and of a socket to each other local rank."""

    def __init__(self, files: dict[str, int]) -> None:
        self.memory = files.get("gradients")
        self.sockets = {int(name.removeprefix("peer-")): fd for name, fd in files.items() if name.startswith("peer-")}
        os.register_at_fork(after_in_child=self._close_sockets)

    def _close_sockets(self) -> None:
        """A forked child, such as a DataLoader's worker, would keep the peers from seeing this rank die."""
        for descriptor in self.sockets.values():
            os.close(descriptor)
        self.sockets.clear()
