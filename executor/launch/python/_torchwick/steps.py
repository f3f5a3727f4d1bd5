"""Counts a rank's optimizer steps, and tells the agent that the stepping thread is not saving."""

from __future__ import annotations

import mmap
import os
import select
import threading
import weakref
from typing import TYPE_CHECKING, Any

from . import weights
from .clock import StepClock

if TYPE_CHECKING:
    from .link import Link

# The layout of the counters that the agent shares: its own first, then a slot for each rank.
GENERATION = 0
STEPS = 0
BUSY = 1
IN_ROUND = 2
TOTAL = 4
DATA = 5
EXCHANGE = 6


def busy_threads() -> list[dict[str, Any]]:
    if threading.active_count() == 1:
        return []
    from torchwick import _threads

    return _threads.busy()


def describe_step(in_round: bool) -> dict[str, Any]:
    return {"in_round": in_round, "thread": threading.get_native_id(), "busy": [] if in_round else busy_threads()}


class Rounds:
    """With several optimizers, a step is a round of them, which ends when one steps again."""

    def __init__(self) -> None:
        self._stepping = False
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()

    def attach(self) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

        register_optimizer_step_pre_hook(self.before_step)
        register_optimizer_step_post_hook(self.after_step)

    def before_step(self, *_: object) -> None:
        self._stepping = True

    def after_step(self, optimizer: Any, *_: object) -> None:
        # An optimizer that wraps another, as Horovod's does, runs the hooks twice for one step.
        if not self._stepping:
            return
        self._stepping = False
        in_round = bool(self._stepped) and optimizer not in self._stepped
        if not in_round:
            self._stepped.clear()
        self._stepped.add(optimizer)
        self.count(optimizer, in_round)

    def count(self, optimizer: Any, in_round: bool) -> None:
        """A worker shares no memory with the agent, so it tells of every step."""
        from torchwick import _agent

        _agent.client.call("step", stepped=describe_step(in_round))


class RankRounds(Rounds):
    def __init__(self, agent: Link, counters: int, slot: int, watch: int | None) -> None:
        super().__init__()
        self._agent = agent
        self._counters = memoryview(mmap.mmap(counters, 0)).cast("q")
        os.close(counters)
        self._slot = slot
        self._folder_events = select.poll()
        if watch is not None:
            self._folder_events.register(watch, select.POLLIN)
        # No generation is negative, so the first step is always reported to the agent.
        self._generation = -1
        self._has_peers = os.environ["WORLD_SIZE"] != "1"
        self._clock = StepClock()
        os.register_at_fork(after_in_child=self._stepped.clear)

    def attach(self) -> None:
        super().attach()
        self._clock.attach()

    def before_step(self, *_: object) -> None:
        super().before_step()
        if (
            self._generation >= 0
            and weights.watch.is_due()
            and self._agent.in_rank()
            and self._folder_may_have_changed()
        ):
            weights.watch.check_after_save()

    def _folder_may_have_changed(self) -> bool:
        # The agent raises the generation before it takes events, so in this order no change is missed.
        return bool(self._folder_events.poll(0)) or self._counters[GENERATION] != self._generation

    def count(self, optimizer: Any, in_round: bool) -> None:
        if not self._agent.in_rank():
            super().count(optimizer, in_round)
            return
        # If the checkpoint folder has changed, the agent must be told that this rank is not saving now.
        if self._folder_may_have_changed():
            self._generation = self._agent.tell(stepped=describe_step(in_round)).get("generation", 0)
        if in_round:
            self._counters[self._slot + IN_ROUND] += 1
        else:
            self._count_step(optimizer)

    def _count_step(self, optimizer: Any) -> None:
        steps = self._counters[self._slot + STEPS] + 1
        self._counters[self._slot + STEPS] = steps
        if steps == 1:
            self._agent.tell(began=True)
        if steps == 1 and self._has_peers:
            self._clock.watch_gradients(optimizer)
        for word, spent in zip((TOTAL, BUSY, DATA, EXCHANGE), self._clock.end_step()):
            self._counters[self._slot + word] += spent
