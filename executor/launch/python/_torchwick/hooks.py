"""What a rank adds to torch: a rendezvous on the agent's socket, a count of steps, a NaN check and a guard for Gloo.

The workers that it starts through multiprocessing get the same. Only the rank itself gets the package reduce.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
from typing import TYPE_CHECKING, Any

from torchwick import _termination

from . import frameworks, gloo, placeholders, steps, weights
from .imports import after_import
from .reduce.channels import Channels

if TYPE_CHECKING:
    from types import ModuleType

    from .link import Link

rendezvous: object = None


def install(agent: Link, files: dict[str, int], slot: int, no_fast_reduce: str) -> None:
    rounds = steps.RankRounds(agent, files["counters"], slot, files.get("watch"))
    address = os.environ["MASTER_ADDR"]
    port = int(os.environ["MASTER_PORT"])
    has_listener = "listener" in files
    channels = Channels(files)

    def attach(torch: ModuleType) -> None:
        attach_to_torch(rounds)
        if torch.distributed.is_available():
            from .reduce.ddp import FastReduce

            FastReduce(channels, no_fast_reduce).attach()
        if has_listener and torch.distributed.is_available():
            host_rendezvous(address, port, files["listener"])
            os.register_at_fork(after_in_child=lambda: join_rendezvous(port))

    def tell_of_exit() -> None:
        if agent.in_rank():
            agent.tell(exiting=steps.busy_threads())

    # A script that was not preloaded may set its environment before torch reads it.
    after_import("torch", attach)
    after_import("multiprocessing.spawn", functools.partial(follow_into_workers, port=port))
    frameworks.install()
    placeholders.install()
    _termination.watch()
    atexit.register(tell_of_exit)


def attach_to_torch(rounds: steps.Rounds) -> None:
    import torch.distributed as dist

    rounds.attach()
    weights.attach()
    if dist.is_available():
        gloo.guard_teardown()


def host_rendezvous(address: str, port: int, listener: int) -> None:
    """init_process_group reuses this store, so nothing races for the port or listens on every interface."""
    global rendezvous
    import torch.distributed as dist

    rendezvous = dist.TCPStore(  # type: ignore[attr-defined]
        address, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener
    )


def join_rendezvous(hosted_port: int) -> None:
    """A worker that uses MASTER_PORT joins the store that its rank hosts there, as it would join torchrun's."""
    module = sys.modules.get("torch.distributed.rendezvous")
    if module is None:
        return
    create = module._create_c10d_store

    def create_or_join(hostname: str, port: int, *args: Any, **kwargs: Any) -> Any:
        uses_agent_store = module._torchelastic_use_agent_store
        try:
            vars(module)["_torchelastic_use_agent_store"] = lambda: port == hosted_port
            return create(hostname, port, *args, **kwargs)
        finally:
            vars(module)["_torchelastic_use_agent_store"] = uses_agent_store

    vars(module)["_create_c10d_store"] = create_or_join


def follow_into_workers(spawn: ModuleType, port: int) -> None:
    """A spawned worker unpickles its preparation data before it imports the script."""
    prepare = spawn.get_preparation_data

    @functools.wraps(prepare)
    def prepare_with_hooks(name: str) -> dict[str, Any]:
        return {**prepare(name), "torchwick": WorkerSetUp(port)}

    vars(spawn)["get_preparation_data"] = prepare_with_hooks


class WorkerSetUp:
    def __init__(self, port: int) -> None:
        self.port = port

    def __reduce__(self) -> tuple[Any, ...]:
        # The worker does not have this package on its path, and gets the rank's path after this.
        folder = os.path.dirname(os.path.dirname(__file__))
        code = f"import sys; sys.path.append({folder!r}); import {__name__}; {__name__}.install_in_worker({self.port})"
        return exec, (code, {})


def install_in_worker(port: int) -> None:
    def attach(torch: ModuleType) -> None:
        attach_to_torch(steps.Rounds())
        join_rendezvous(port)

    after_import("torch", attach)
    after_import("multiprocessing.spawn", functools.partial(follow_into_workers, port=port))
    placeholders.install()
    frameworks.install()
