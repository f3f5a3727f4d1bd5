"""predict, as far as it runs on the driver. _scoring.py is the executors' part."""

from __future__ import annotations

import functools
import hashlib
import os
import types
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _code, _command, _models
from ._errors import UsageError
from ._models import Checkpoint

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructType

Scorer = Callable[[Any], Callable[[dict[str, Any]], Mapping[str, Any]]]


def predict(
    scorer: Scorer,
    df: DataFrame,
    *,
    model: Checkpoint | str | None,
    returns: StructType | str,
    columns: Sequence[str] | None = None,
    batch_size: int = 4096,
    fill: Any = None,
    masks: Sequence[str] | None = None,
    hash: Mapping[str, int] | None = None,
    name: str | None = None,
    store: str | os.PathLike[str] | None = None,
    job: str | os.PathLike[str] | None = None,
) -> DataFrame:
    """Returns df with the columns that returns declares, such as "score float". Nothing is scored before an action.

    Each Python worker calls scorer once with the model's state, and the function that this returns with each batch.
    A batch is as torchwick.batches makes it with the same columns, fill, masks and hash.

    model is a run's checkpoint, or a reference such as "published" to one of the job that name and store give, or the
    job file. The reference is resolved now.
    """
    from pyspark.sql.pandas.types import to_arrow_schema
    from pyspark.sql.types import StructType

    spark = _command.session_of(df)
    if not hasattr(type(df), "mapInArrow"):
        raise UsageError("predict needs Spark 3.3 or later")
    if batch_size < 1:
        raise UsageError(f"batch_size must be 1 or more, unlike {batch_size}")
    added = returns if isinstance(returns, StructType) else spark.createDataFrame([], returns).schema
    taken = {column.lower() for column in df.columns}.intersection(column.lower() for column in added.names)
    if taken:
        raise UsageError(f"df has a column {min(taken)} already: drop it, or give the one in returns another name")
    request = {
        "id": uuid.uuid4().hex,
        "scorer": _code.dumps(scorer, "the scorer"),
        "model": find_model(spark, model, name, store, job),
        "returns": to_arrow_schema(added),
        "batch_size": batch_size,
        "columns": [columns] if isinstance(columns, str) else columns and list(columns),
        "masks": [masks] if isinstance(masks, str) else list(masks or ()),
        "fill": fill,
        "hash": dict(hash or {}),
    }
    check_columns(request, to_arrow_schema(df.schema))
    schema = StructType([*df.schema.fields, *added.fields])
    return df.mapInArrow(make_task(spark, request), schema)


def find_model(spark: Any, model: Any, name: Any, store: Any, job: Any) -> dict[str, Any]:
    if isinstance(model, Checkpoint):
        return _models.find(spark, model.ref(), {"store": model.store})
    if not isinstance(model, str):
        raise UsageError(f'model is {model!r}: give the checkpoint of a run that has saved, or a name such as "latest"')
    return _models.find(spark, model, {"name": name, "store": store}, os.fspath(job or ""))


def check_columns(request: dict[str, Any], schema: Any) -> None:
    """Finds a misspelt column now, and not in every task."""
    from ._frames import FrameConverter

    FrameConverter(schema, request)


def shipped_sources() -> dict[str, bytes]:
    """The executors need no torchwick: they get this package and the user's own modules."""
    package = Path(__file__).parents[1]
    sdk = {f"torchwick/{path.relative_to(package)}": path.read_bytes() for path in package.rglob("*.py")}
    return {**_code.own_modules(), **sdk}


@functools.lru_cache(maxsize=1)
def shipped_binary(context: Any, path: str, modified: int) -> tuple[Any, str]:
    """The command as a broadcast, which only one worker on a node has to read, and its checksum.

    Under Spark Connect there is no context to broadcast with.
    """
    content = Path(path).read_bytes()
    holder = context.broadcast(content) if context else types.SimpleNamespace(value=content)
    return holder, hashlib.sha256(content).hexdigest()


def make_task(spark: Any, request: dict[str, Any]) -> Callable[[Any], Iterator[Any]]:
    context = spark.sparkContext if _command.has_jvm(spark) else None
    path = _command.find_binary()
    binary, checksum = shipped_binary(context, path, os.stat(path).st_mtime_ns)
    sources = shipped_sources()
    digest = hashlib.sha256(repr((checksum, sorted(sources.items()))).encode()).hexdigest()[:20]

    # This must use nothing of torchwick's before it has put the package in place.
    def score_partition(batches: Any) -> Iterator[Any]:
        import fcntl
        import importlib
        import sys

        from pyspark import SparkFiles

        # Under YARN the first is the application's folder on this node, which all its containers there share.
        shared = os.environ.get("LOCAL_DIRS", "").split(",")[0] or SparkFiles.getRootDirectory()
        top = Path(shared, "torchwick-predict").absolute()
        top.mkdir(mode=0o700, exist_ok=True)
        folder = top / f"code-{digest}"
        with open(top / "code.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                for name, content in {**sources, "bin/torchwick": binary.value}.items():
                    (top / f"new-{digest}" / name).parent.mkdir(parents=True, exist_ok=True)
                    (top / f"new-{digest}" / name).write_bytes(content)
                (top / f"new-{digest}" / "bin" / "torchwick").chmod(0o700)
                (top / f"new-{digest}").rename(folder)
        # A worker is reused, and may hold a module that the user has edited since.
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            if file.startswith(str(top)) and not file.startswith(str(folder)):
                del sys.modules[name]
        sys.path[:] = [str(folder), *(path for path in sys.path if not path.startswith(str(top)))]
        yield from importlib.import_module("torchwick.spark._scoring").score(batches, request, folder)

    return score_partition
