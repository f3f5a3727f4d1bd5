"""torchwick.load_grown: loads a state into tables that have more rows than when it was saved."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _vocabulary, _world
from ._sharding import find_distributed
from ._state import CheckpointError

if TYPE_CHECKING:
    import torch


def load_grown(state: Mapping[str, Any], /, **targets: Any) -> None:
    """Loads state[NAME] into each target, as in load_grown(state, model=model, optimizer=optimizer).

    A module's tensor that has grown along its first dimension gets the saved rows, and keeps its own new ones. An
    optimizer's state for those begins as in a new optimizer. All else is loaded as by load_state_dict.
    """
    import torch

    for name in targets:
        if name not in state:
            raise CheckpointError(f"the state has no {name!r}, but {sorted(state)}: name each target after its key")
    # By the id of each tensor that has grown: how many rows it had.
    rows_before: dict[int, int] = {}
    modules = {name: target for name, target in targets.items() if isinstance(target, torch.nn.Module)}
    for name, module in modules.items():
        rows_before.update(load_module(name, module, state[name]))
    for name, target in targets.items():
        if isinstance(target, torch.optim.Optimizer):
            target.load_state_dict(grown_optimizer_state(name, target, state[name], rows_before))
        elif name not in modules:
            target.load_state_dict(state[name])


def load_module(name: str, module: torch.nn.Module, saved: Any) -> dict[int, int]:
    import torch

    rows_before = {}
    # A copy keeps the versions that state_dict() attaches.
    loaded = copy.copy(saved)
    for key, own in module.state_dict(keep_vars=True).items():
        old = saved.get(key)
        if not isinstance(old, torch.Tensor) or torch.nn.parameter.is_lazy(own) or old.size() == own.size():
            continue
        check_growth(f"{name}.{key}", old, own)
        loaded[key] = own.detach()
        loaded[key][: len(old)] = old
        rows_before[id(own)] = len(old)
        _world.say(f"{name}.{key} has grown from {len(old):,} rows to {len(own):,}")
    module.load_state_dict(loaded)
    return rows_before


def check_growth(name: str, old: torch.Tensor, own: torch.Tensor) -> None:
    change = f"{name} was saved with the shape {list(old.size())}, and has {list(own.size())} now"
    if find_distributed([old, own]):
        raise CheckpointError(f"{change}: a sharded table cannot grow, so give it room from the start, with max_rows")
    if old.dim() != own.dim() or old.shape[1:] != own.shape[1:]:
        raise CheckpointError(f"{change}: only its number of rows may differ")
    if any(len(vocabulary) == len(own) for vocabulary in _vocabulary.begun_empty):
        raise CheckpointError(
            f"{change}, which is the size of a vocabulary that began empty, so the saved rows are those of other ids: "
            "save the vocabulary's state_dict() with the model, and load it before learn"
        )
    if len(old) > len(own):
        raise CheckpointError(f"{change}: a table may grow, but not shrink")


def grown_optimizer_state(name: str, optimizer: Any, saved: Any, rows_before: dict[int, int]) -> Any:
    import torch

    numbers = [number for group in saved["param_groups"] for number in group["params"]]
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    states = dict(saved["state"])
    for number, parameter in zip(numbers, parameters):
        for key, old in states.get(number, {}).items():
            if not isinstance(old, torch.Tensor) or old.dim() == 0:
                continue
            if len(old) == rows_before.get(id(parameter)):
                initial = optimizer.state.get(parameter, {}).get(key)
                states[number] = {**states[number], key: with_rows(old, len(parameter), initial)}
            elif old.dim() == parameter.dim() and 1 < len(old) < len(parameter) and id(parameter) not in rows_before:
                # torch would load it, and a sparse step would then write beyond its end.
                raise CheckpointError(
                    f"{name} has state for {len(old):,} rows of a table of {len(parameter):,}: "
                    "pass its model to the same call of load_grown"
                )
    return {**saved, "state": states}


def with_rows(old: torch.Tensor, rows: int, initial: torch.Tensor | None) -> torch.Tensor:
    """Adagrad makes its state when it is constructed, and it need not be zero. Other optimizers begin with zeros."""
    shape = (rows, *old.shape[1:])
    if old.is_sparse:
        return old.clone().sparse_resize_(shape, old.sparse_dim(), old.dense_dim())
    grown = old.new_zeros(shape) if initial is None else initial
    grown[: len(old)] = old
    return grown
