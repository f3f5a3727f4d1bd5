"""fit: one run, from a PySpark program."""

from __future__ import annotations

import base64
import dataclasses
import os
import pickle
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _code, _command, _errors
from ._errors import Error, UsageError
from ._models import Checkpoint

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that has succeeded."""

    id: str
    # What rank 0's function has returned.
    result: Any
    # The run's last checkpoint, or None if it has saved nothing.
    checkpoint: Checkpoint | None
    # The same as `torchwick status --json` prints.
    status: dict[str, Any] = dataclasses.field(repr=False)

    def load(self) -> Any:
        """Returns what the run has saved last."""
        if self.checkpoint is None:
            raise Error(f"run {self.id} has no checkpoint: call torchwick.save in the function")
        return self.checkpoint.load()


def fit(
    train: Callable[..., Any] | str | os.PathLike[str] | None = None,
    df: DataFrame | None = None,
    *,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    datasets: Mapping[str, DataFrame | Mapping[str, Any]] | None = None,
    job: str | os.PathLike[str] | None = None,
    resume: bool | str | Checkpoint = False,
    window: str | None = None,
    own_application: bool = False,
    **keys: Any,
) -> Run:
    """Trains on the session's executors, and returns once the last checkpoint is stored.

    train is a function, which every rank calls with args and kwargs, or the path of a script. torchwick.batches gives
    it the rows of df, and with data=NAME those of one of the datasets. Any other keyword is a key of the job file, and
    overrides the file that job names. resume and window are the flags of `torchwick submit`.

    With own_application, the run gets a Spark application of its own, and the session only writes the DataFrames.
    """
    frames, keys = find_frames(df, datasets or {}, keys)
    spark = _command.session_of(next(iter(frames.values()), None))
    if not own_application and (spark is None or not _command.has_jvm(spark)):
        why = "there is no Spark session" if spark is None else "Spark Connect cannot run torchwick's tasks"
        raise UsageError(f"{why}: pass own_application=True")
    with tempfile.TemporaryDirectory(prefix="torchwick-fit-") as folder:
        hello = {"job_file": os.fspath(job or ""), "window": window or "", "resume": name_start(resume)}
        defaults = defaults_of(spark, own_application)
        if callable(train):
            hello["call"] = os.path.join(folder, "call")
            Path(hello["call"]).write_bytes(_code.pickle_call(train, tuple(args or ()), dict(kwargs or {})))
            keys = {**keys, "module": "torchwick._call"}
            defaults["name"] = getattr(train, "__name__", "fit").strip("<>")
            if job is None:
                defaults["code"] = os.path.join(folder, "code")
                _code.write_files(Path(defaults["code"]), _code.own_modules())
        elif kwargs:
            raise UsageError("kwargs is for a function: give a script its options in args")
        else:
            keys = {**keys, "script": train, "args": args}
        request = {**hello, "keys": list(_command.flatten(keys)), "defaults": list(defaults.items())}
        answer = _command.ask("fit", request, spark, not own_application, frames)
    status = answer["status"]
    if answer["exit_code"]:
        raise _errors.of_run(status, answer["exit_code"]) from answer["cause"]
    result = pickle.loads(base64.b64decode(answer["returned"])) if "returned" in answer else None
    return Run(status["run"], result, last_checkpoint(status, answer["store"]), status)


def find_frames(df: Any, datasets: Mapping[str, Any], keys: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the DataFrames by their datasets' names, and the job's keys with those of the other datasets."""
    frames = {name: one for name, one in datasets.items() if not isinstance(one, Mapping)}
    described = {name: one for name, one in datasets.items() if name not in frames}
    if "" in datasets:
        raise UsageError("a dataset needs a name")
    if df is not None:
        frames = {"": df, **frames}
    for name, frame in frames.items():
        if not hasattr(type(frame), "writeStream"):
            raise UsageError(
                f"{f'datasets[{name!r}]' if name else 'df'} is a {type(frame).__name__}, and no Spark DataFrame"
            )
        if frame.isStreaming:
            raise UsageError("a streaming DataFrame has no end: call fit in foreachBatch")
    return frames, {**keys, "datasets": described}


def name_start(resume: bool | str | Checkpoint) -> str:
    if isinstance(resume, Checkpoint):
        return resume.ref()
    if isinstance(resume, str):
        return resume
    return "latest" if resume else ""


def defaults_of(spark: Any, own_application: bool) -> dict[str, str]:
    if spark is None or not _command.has_jvm(spark):
        return {}
    if own_application:
        return {"spark.master": spark.sparkContext.master}
    python = spark.sparkContext.pythonExec
    # A relative path starts from the container's folder. The task puts that Python's folder on the ranks' PATH.
    return {"python.interpreter": python if os.path.isabs(python) else os.path.basename(python)}


def last_checkpoint(status: dict[str, Any], store: str) -> Checkpoint | None:
    """Under `mode: independent` it is the first executor's."""
    own = [one for one in status["checkpoints"] if one["group"] == 0]
    return Checkpoint(own[-1]["id"], own[-1]["job"], store, own[-1]["step"], own[-1]["uri"]) if own else None
