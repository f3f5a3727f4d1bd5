"""Lets Lightning and the Hugging Face Trainer find their best checkpoint after a resume.

They store its absolute path, and {checkpoint_dir} has another path on every executor and in every run.
"""

from __future__ import annotations

import functools
import os
import re
from typing import TYPE_CHECKING, Any

from .imports import after_import

if TYPE_CHECKING:
    from types import ModuleType

# The agent's folder, and the checkpoint folder within it.
EARLIER_FOLDER = re.compile(r".*/torchwick-\d+/state/checkpoint(?=/|$)", re.DOTALL)


def install() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.callbacks.model_checkpoint", attach_to_lightning)
    after_import("transformers.trainer_callback", attach_to_trainer)


def moved(value: Any) -> Any:
    """Gives a path in an earlier checkpoint folder its place in this one. Lightning's paths have no links."""
    if isinstance(value, dict):
        return {moved(key): moved(item) for key, item in value.items()}
    if isinstance(value, str) and (earlier := EARLIER_FOLDER.match(value)):
        return os.path.realpath(os.environ["TORCHWICK_CHECKPOINT_DIR"]) + value[earlier.end() :]
    return value


def attach_to_lightning(module: ModuleType) -> None:
    load = module.ModelCheckpoint.load_state_dict

    @functools.wraps(load)
    def load_moved(self: Any, state_dict: dict[str, Any]) -> None:
        # What was loaded from {parent_dir} has left its files behind, and this window's best is yet to come.
        is_left_behind = os.environ.get("TORCHWICK_PARENT_DIR") and os.environ["TORCHWICK_START"] == "warm"
        load(self, state_dict if is_left_behind else moved(state_dict))

    module.ModelCheckpoint.load_state_dict = load_moved


def attach_to_trainer(module: ModuleType) -> None:
    load = module.TrainerState.load_from_json.__func__

    @functools.wraps(load)
    def load_moved(cls: type, *args: Any, **kwargs: Any) -> Any:
        state = load(cls, *args, **kwargs)
        state.best_model_checkpoint = moved(state.best_model_checkpoint)
        return state

    module.TrainerState.load_from_json = classmethod(load_moved)
