"""predict, as far as it runs in a Python worker on an executor."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import pickle
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow
import torch

from ._errors import Error
from ._frames import FrameConverter, to_columns
from ._models import read_model

# How many models a node keeps on its disk, and how many a worker keeps ready. One query may use several.
KEPT_ON_DISK = 4
KEPT_READY = 2

# This worker's scoring functions by their requests' ids, the one that was used last at the end.
ready: dict[str, Callable[[dict[str, Any]], Any]] = {}


def score(partition: Iterable[Any], request: dict[str, Any], code: Path) -> Iterator[Any]:
    converter = None
    returns = request["returns"]
    for rows in partition:
        if len(rows) == 0:
            continue
        if converter is None:
            converter = FrameConverter(rows.schema, request)
            function = prepare(request, code)
        with torch.no_grad():
            batches = converter.batches(rows, request["batch_size"])
            parts = [to_columns(function(batch), returns, size) for size, batch in batches]
        added = [pyarrow.concat_arrays(column) for column in zip(*parts)]
        yield pyarrow.RecordBatch.from_arrays([*rows.columns, *added], [*rows.schema.names, *returns.names])


def prepare(request: dict[str, Any], code: Path) -> Callable[[dict[str, Any]], Any]:
    function = ready.pop(request["id"], None)
    if function is None:
        while len(ready) >= KEPT_READY:
            del ready[next(iter(ready))]
        with fetched(request["model"], code) as folder, sharing_weights():
            function = pickle.loads(request["scorer"])(read_model(folder))
        if not callable(function):
            raise TypeError(f"the scorer must return the function that scores a batch, unlike {function!r}")
    ready[request["id"]] = function
    return function


@contextlib.contextmanager
def fetched(model: dict[str, Any], code: Path) -> Iterator[Path]:
    """Gives the node's one copy of the model, which stays on the disk at least until the block ends."""
    top = code.parent
    name = hashlib.sha256(json.dumps([model["store"], model["checkpoint"]]).encode()).hexdigest()[:20]
    folder = top / f"model-{name}"
    with open(top / f"use-{name}", "w") as use:
        fcntl.flock(use, fcntl.LOCK_SH)
        with open(top / f"fetch-{name}", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                evict(top)
                fetch(model, code, folder)
        folder.touch()
        yield folder


def fetch(model: dict[str, Any], code: Path, folder: Path) -> None:
    draft = Path(f"{folder}.new")
    shutil.rmtree(draft, ignore_errors=True)
    argv = [str(code / "bin" / "torchwick"), "session", "fetch", str(draft)]
    done = subprocess.run(argv, input=json.dumps(model), capture_output=True, text=True)
    if done.returncode:
        raise Error(f"this executor cannot fetch checkpoint {model['checkpoint']['id']}: {done.stderr.strip()}")
    draft.rename(folder)


def evict(top: Path) -> None:
    """Removes the models that were used longest ago. A worker that has mapped one keeps its bytes."""
    with open(top / "evict", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        models = [folder for folder in top.glob("model-*") if not folder.suffix]
        for folder in sorted(models, key=lambda one: -one.stat().st_mtime)[KEPT_ON_DISK - 1 :]:
            with open(top / folder.name.replace("model-", "use-"), "w") as use, contextlib.suppress(BlockingIOError):
                fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # After the rename, no worker can take what is left for a whole model.
                shutil.rmtree(folder.rename(f"{folder}.new"))


@contextlib.contextmanager
def sharing_weights() -> Iterator[None]:
    """Has load_state_dict leave a model with the state's own tensors, which are mapped, in place of copies of them."""
    copying = torch.nn.Module.load_state_dict

    def load_state_dict(self: torch.nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = copying(self, state_dict, *args, **kwargs)
        for name, own in self.state_dict(keep_vars=True).items():
            given = state_dict.get(name)
            if is_same(own, given):
                own.data = given
        return outcome

    torch.nn.Module.load_state_dict = load_state_dict  # type: ignore[method-assign]
    try:
        yield
    finally:
        torch.nn.Module.load_state_dict = copying  # type: ignore[method-assign]


def is_same(own: Any, given: Any) -> bool:
    """The values are compared too, since a module may change them as it loads them."""
    for tensor in (own, given):
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        if not is_plain or tensor.device.type != "cpu" or tensor.is_quantized:
            return False
    return own.dtype == given.dtype and own.stride() == given.stride() and torch.equal(own, given)
