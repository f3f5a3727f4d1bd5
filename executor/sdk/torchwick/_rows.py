"""This rank's rows: which they are, and in which files."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import _folders, _stream, _world


class DataError(RuntimeError):
    """The data cannot be read in the way that was asked for."""


class ConflictError(DataError):
    """Two files disagree about a column. No restart can mend that, so the agent fails the run for its input."""


class Span(NamedTuple):
    """Consecutive rows of one file."""

    path: str
    uri: str
    first_row: int
    rows: int
    partition: dict[str, str | None]


class Shard(NamedTuple):
    id: str
    total_rows: int
    partition_types: dict[str, str]
    spans: list[Span]
    chained: bool = False
    # The dataset's name, which is empty for the job's own data, and the columns that the job file limits it to.
    name: str = ""
    columns: list[str] | None = None
    schemas: Sequence[Any] = ()
    # Without a driver there are no schemas, and this has the files of all ranks.
    every_span: Sequence[Span] = ()
    # Whether the first ranks have the odd rows, as with a lookback. Otherwise those are spread evenly.
    is_dealt: bool = False
    # Where the agent serves the rows of other ranks.
    socket: str = ""


def parquet() -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise DataError("torchwick.batches needs pyarrow: install it in the ranks' Python") from error
    if not hasattr(pyarrow.parquet.ParquetFile, "close"):
        raise DataError(f"torchwick.batches needs pyarrow 10 or later, not {pyarrow.__version__}: upgrade it")
    return pyarrow.parquet


def is_given() -> bool:
    return bool(os.environ.get("TORCHWICK_DATA") or local_datasets())


def local_datasets() -> dict[str, str]:
    """The folder of each named dataset, for a script that runs without an agent."""
    text = "" if _world.has_agent() else os.environ.get("TORCHWICK_DATASETS", "")
    folders = {}
    for entry in filter(None, text.split(",")):
        name, _, folder = entry.strip().partition("=")
        if not name or not folder:
            raise DataError(f"TORCHWICK_DATASETS has {entry!r}: write NAME=FOLDER, with commas between several")
        folders[name] = folder
    return folders


def shards() -> dict[str, Shard]:
    """This rank's rows of each dataset, by name. The job's own data has the empty name."""
    where = os.environ.get("TORCHWICK_DATA", "")
    return read_shards(where, tuple(local_datasets().items()), _world.rank(), _world.size())


def shard(data: str | None = None) -> Shard:
    known = shards()
    if (data or "") in known:
        return known[data or ""]
    names = ", ".join(repr(name) for name in sorted(known) if name)
    if data and names:
        raise DataError(f"there is no dataset {data!r}: the job has {names}")
    if data:
        raise DataError(
            f"there is no dataset {data!r}: set datasets in the job file or, "
            f"without an agent, TORCHWICK_DATASETS to {data}=FOLDER"
        )
    if names:
        raise DataError(f"the job has only named datasets: pass data= with one of {names}")
    raise DataError("there is no data: set data in the job file or, without an agent, TORCHWICK_DATA to a folder")


def is_chained() -> bool:
    """Whether the rows are those of a window of the hourly chain."""
    return any(one.chained for one in shards().values())


def identity() -> str:
    """Changes when the job's own data does. Without that, or in a window, it changes when any dataset does."""
    ids = {name: one.id for name, one in shards().items()}
    if "" in ids and (len(ids) == 1 or not is_chained()):
        return ids[""]
    return hashlib.sha256(repr(sorted(ids.items())).encode()).hexdigest()


def position_id() -> str:
    """What a position as a whole is valid for. Each pass over a named dataset has that one's id besides."""
    return identity() if "" in shards() or is_chained() else "datasets"


def spans_of(own: Shard, rank: int, size: int) -> list[Span]:
    """The rows that a rank has of the same dataset in a world of that size."""
    if not own.socket:
        return cut(list(own.every_span), own.total_rows * rank // size, own.total_rows * (rank + 1) // size)
    with contextlib.closing(_stream.Connection(own.socket)) as connection:
        return [Span(**file) for file in connection.ask("rows", dataset=own.name, rank=rank, world=size)["files"]]


@functools.lru_cache(maxsize=1)
def read_shards(where: str, folders: tuple[tuple[str, str], ...], rank: int, size: int) -> dict[str, Shard]:
    found = {name: split_folder(Path(folder), rank, size)._replace(name=name) for name, folder in folders}
    if where.endswith(".json"):
        described = json.loads(Path(where).read_bytes())
        for name, one in {"": described, **described.get("datasets", {})}.items():
            # A job that has only named datasets leaves the id of its own data empty.
            if one["id"]:
                found[name] = from_description(name, one, described["chained"])
    elif where:
        found[""] = split_folder(Path(where), rank, size)
    return found


def from_description(name: str, described: dict[str, Any], chained: bool) -> Shard:
    return Shard(
        id=described["id"],
        total_rows=described["total_rows"],
        partition_types=described["partition_types"],
        spans=[Span(**file) for file in described["files"]],
        chained=chained,
        name=name,
        columns=described.get("columns") or None,
        schemas=described.get("schemas") or (),
        is_dealt=described.get("dealt", False),
        socket=described.get("socket", ""),
    )


def split_folder(top: Path, rank: int, size: int) -> Shard:
    """Does what the driver does, for a script that runs without one."""
    if not top.exists():
        raise DataError(f"the data is to be read from {top}, and there is no such folder")
    table = _folders.find_table_log(top)
    if table:
        raise DataError(
            f"{top} is in {table.kind} table ({table.sign}), whose log says which files count: "
            "write the rows into a plain folder with Spark"
        )
    files = _folders.data_files(top)
    types = _folders.partition_types(files.values())
    whole: list[Span] = []
    for path, texts in files.items():
        # Hive writes a file of no bytes for a bucket without rows.
        if path.stat().st_size:
            partition = {key: _folders.partition_value(text, types[key]) for key, text in texts.items()}
            with naming(str(path)):
                whole.append(Span(str(path), str(path), 0, parquet().read_metadata(path).num_rows, partition))
    total = sum(span.rows for span in whole)
    identity = hashlib.sha256(repr([(span, os.stat(span.path).st_mtime_ns) for span in whole]).encode()).hexdigest()
    own = cut(whole, total * rank // size, total * (rank + 1) // size)
    return Shard(identity, total, types, own, every_span=[span for span in whole if span.rows])


def cut(spans: list[Span], start: int, stop: int) -> list[Span]:
    """The rows from start to stop, of the spans laid end to end."""
    kept = []
    offset = 0
    for span in spans:
        begin = max(start, offset)
        end = min(stop, offset + span.rows)
        if begin < end:
            kept.append(span._replace(first_row=span.first_row + begin - offset, rows=end - begin))
        offset += span.rows
    return kept


@contextlib.contextmanager
def naming(uri: str) -> Iterator[None]:
    parquet()
    import pyarrow

    # An unfinished pass is closed as Python ends, when the names of modules may already be None.
    conflict = ConflictError
    failures = (pyarrow.ArrowException, OSError, ValueError, DataError)
    try:
        yield
    except conflict:
        raise
    except failures as error:
        raise DataError(f"{uri}: {error}") from None
