"""Checkpoints, as a PySpark program names and reads them."""

from __future__ import annotations

import atexit
import dataclasses
import shutil
import tempfile
from pathlib import Path
from typing import Any

from .. import _resizing, _state
from . import _command


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A committed checkpoint of the job with this name."""

    id: str
    name: str
    store: str
    step: int
    uri: str

    def ref(self) -> str:
        return f"{self.name}:{self.id}"

    def load(self) -> Any:
        """Returns the state that torchwick.save has stored, or for any other checkpoint a folder with its files."""
        folder = Path(tempfile.mkdtemp(prefix="torchwick-model-"))
        state = None
        try:
            find(_command.session_of(), self.ref(), {"store": self.store}, into=str(folder))
            state = read_model(folder)
        finally:
            # The tensors of a state stay mapped.
            if state is folder:
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
            else:
                shutil.rmtree(folder, ignore_errors=True)
        return state


def find(spark: Any, ref: str, keys: dict[str, Any], job_file: str = "", into: str = "") -> dict[str, Any]:
    """Returns what `torchwick session fetch` needs to get the checkpoint that the reference means now."""
    hello = {"ref": ref, "keys": list(_command.flatten(keys)), "job_file": job_file, "into": into}
    answer = _command.ask("find", hello, spark, spark is not None and _command.has_jvm(spark), {})
    del answer["cause"]
    return answer


def read_model(folder: Path) -> Any:
    """Sharded tensors come whole. Where the ranks' other values differ, rank 0's are taken."""
    own = _state.own_folder(folder)
    if not _state.has_state(own):
        return folder
    if _state.to_reshard(folder):
        return _resizing.reshard(_state.Found(folder), None, ["*"])
    return _state.read(own)
