"""Checkpoints, metrics and data for a script that torchwick runs.

Under plain python or torchrun the same calls work on a local folder: TORCHWICK_CHECKPOINT_DIR, or else
.torchwick/local. Importing this package does not import torch.
"""

from . import _termination
from ._agent import AgentError
from ._batches import batches
from ._growing import load_grown
from ._rows import DataError
from ._saving import checkpoint, load, load_folder, report, save
from ._state import CheckpointError
from ._vocabulary import Vocabulary

__all__ = [
    "AgentError",
    "CheckpointError",
    "DataError",
    "Vocabulary",
    "batches",
    "checkpoint",
    "load",
    "load_folder",
    "load_grown",
    "report",
    "save",
]

_termination.watch()
