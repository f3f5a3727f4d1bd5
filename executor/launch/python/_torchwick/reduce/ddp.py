"""Gives each DDP module that the script makes our communication hook, wherever that is safe."""

from __future__ import annotations

import functools
import os
import weakref
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from torchwick import _world

from .. import gloo, teardown

if TYPE_CHECKING:
    from .channels import Channels
    from .hook import Hook
    from .peers import Peers


class FastReduce:
    def __init__(self, channels: Channels, why_off: str) -> None:
        """why_off is the job's reason to leave all gradients to torch, if it has one."""
        self._channels = channels
        self._why_never = why_off
        if not why_off and not teardown.is_known_torch():
            self._why_never = f"python.fast_reduce has not been tested with torch {torch.__version__}"
        self._pid = os.getpid()
        self._local_size = len(channels.sockets) + 1
        self._peers: Peers | None = None
        self._modules = 0
        self._announced: set[str] = set()
        # By reducer: our hook, or None if the script's came first.
        self._hooks: weakref.WeakKeyDictionary[Any, Hook | None] = weakref.WeakKeyDictionary()
        # By default group, since a script may destroy that and make another.
        self._leader_groups: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def attach(self) -> None:
        construct = DistributedDataParallel.__init__

        @functools.wraps(construct)
        def construct_with_hook(ddp: Any, *args: Any, **kwargs: Any) -> None:
            construct(ddp, *args, **kwargs)
            if os.getpid() == self._pid and dist.is_initialized() and dist.get_world_size() > 1:
                self._add_hook(ddp, kwargs.get("init_sync", True))

        DistributedDataParallel.__init__ = construct_with_hook  # type: ignore[method-assign,assignment]
        if not self._why_never:
            self._watch_registrations()

    def _add_hook(self, ddp: Any, may_communicate: bool) -> None:
        why_not = self._why_never or why_not_for_group(ddp, may_communicate)
        if not why_not:
            why_not = self._why_not_on_this_rank(ddp)
            # Ranks may differ in this, as when only some nodes have a GPU.
            is_ready = torch.tensor([int(not why_not)], device="cpu")
            dist.all_reduce(is_ready, dist.ReduceOp.MIN)
            why_not = "" if is_ready else why_not or "another rank cannot do without it"
        if why_not:
            self._announce(why_not)
            return
        hook = self._make_hook(ddp)
        # Without this, a compiled training step would have torch try to compile the hook as well.
        run = torch.compiler.disable(type(hook).run)  # type: ignore[no-untyped-call]
        self._register(ddp.reducer, hook, run)
        self._hooks[ddp.reducer] = hook

    def _why_not_on_this_rank(self, ddp: Any) -> str:
        if ddp.device_type != "cpu":
            return "the model is not on the CPU"
        if self._channels.memory is None:
            return "the agent could get no shared memory"
        if dist.get_rank() != _world.rank():
            return "the script has numbered the ranks anew"
        if not hasattr(ddp, "reducer") or getattr(ddp, "_use_python_reducer", False):
            return "this DDP module does not use its reducer"
        if ddp.reducer in self._hooks:
            return "the script has a communication hook of its own"
        if getattr(ddp, "skip_all_reduce_unused_params", False):
            return "DDP has skip_all_reduce_unused_params"
        if any(not parameter.is_floating_point() for parameter in ddp.parameters() if parameter.requires_grad):
            return "the model has complex parameters"
        if self._peers and self._peers.is_broken:
            return "an earlier exchange was cut short"
        try:
            torch.zeros(1, device="cpu").numpy()
        except RuntimeError:
            return "python.fast_reduce needs numpy"
        if self._local_size == 1 and not has_large_table(ddp):
            return "each executor has one rank, and the model has no large embedding table"
        return ""

    def _make_hook(self, ddp: Any) -> Hook:
        from .exchange import Exchange
        from .hook import Hook
        from .leaders import Leaders
        from .peers import Peers

        place = _world.place()
        group = ddp.process_group
        timeout = gloo.cpu_backend(group).options._timeout
        if self._peers is None:
            self._peers = Peers(self._channels, place.local_rank, place.rank - place.local_rank)
        self._peers.timeout = timeout.total_seconds()
        has_other_executors = place.size > self._local_size
        if has_other_executors and self._local_size > 1 and group not in self._leader_groups:
            first_ranks = list(range(0, place.size, self._local_size))
            self._leader_groups[group] = dist.new_group(first_ranks, timeout, "gloo")
        is_leader = has_other_executors and place.local_rank == 0
        leaders = Leaders(self._leader_groups.get(group, group)) if is_leader else None
        self._modules += 1
        return Hook(ddp, self._modules, Exchange(self._peers, has_other_executors, leaders), self._announce)

    def _watch_registrations(self) -> None:
        """Has a hook that the script registers take the place of ours."""
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

        names = vars(dist)
        self._register = names["_register_comm_hook"]
        register_builtin = names["_register_builtin_comm_hook"]

        def replace_ours(reducer: Any, run: Any) -> bool:
            ours = self._hooks.setdefault(reducer, None)
            if ours is None or ours.scripts_hook:
                return False
            ours.scripts_hook = run
            return True

        def register_scripts(reducer: Any, state: Any, comm_hook: Any) -> None:
            if not replace_ours(reducer, functools.partial(comm_hook, state)):
                self._register(reducer, state, comm_hook)

        def register_scripts_builtin(reducer: Any, comm_hook_type: Any) -> None:
            compresses = comm_hook_type.name == "FP16_COMPRESS"
            twin: Any = default_hooks.fp16_compress_hook if compresses else default_hooks.allreduce_hook
            if not replace_ours(reducer, functools.partial(twin, dist.group.WORLD)):
                register_builtin(reducer, comm_hook_type)

        names.update(_register_comm_hook=register_scripts, _register_builtin_comm_hook=register_scripts_builtin)

    def _announce(self, why_not: str) -> None:
        if why_not in self._announced:
            return
        self._announced.add(why_not)
        if why_not:
            _world.say(f"DDP exchanges gradients in torch's own way: {why_not}")
        elif self._local_size > 1:
            _world.say("DDP exchanges gradients through shared memory")
        else:
            _world.say("DDP exchanges only the touched rows of its tables")


def why_not_for_group(ddp: Any, may_communicate: bool) -> str:
    """The answer is the same on all ranks."""
    if ddp.process_group is not dist.group.WORLD or dist.get_world_size() != _world.size():
        return "it has a process group other than that of all ranks"
    if "cpu:gloo" not in dist.get_backend_config():
        return f"its backend is {dist.get_backend()}"
    if not may_communicate:
        return "it has init_sync=False"
    return ""


def has_large_table(ddp: Any) -> bool:
    from .hook import LEAST_TABLE_BYTES

    tables = (one for one in ddp.modules() if isinstance(one, (torch.nn.Embedding, torch.nn.EmbeddingBag)))
    return any(table.weight.requires_grad and table.weight.nbytes >= LEAST_TABLE_BYTES for table in tables)
