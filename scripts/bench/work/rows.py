"""Writes Parquet files of clicks, or reads them in one way and prints `measured NAME VALUE`."""

from __future__ import annotations

import os
import resource
import sys
import time
import zlib
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet
import torch

import torchwick

BATCH = 1024
BUCKETS = 1_000_000


def write(path: Path, rows: int) -> None:
    draw = numpy.random.default_rng(0)
    columns = {f"id{i}": draw.zipf(1.2, rows) % 10 ** (2 + i % 6) for i in range(10)}
    dense = {f"x{i}": draw.random(rows, dtype=numpy.float32) for i in range(6)}
    offsets = numpy.concatenate([[0], draw.integers(0, 6, rows).cumsum()])
    history = pyarrow.ListArray.from_arrays(offsets, draw.integers(0, 10**6, offsets[-1]))
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table({**columns, **dense, "history": history}), path, row_group_size=rows)


def write_ids(path: Path, rows: int) -> None:
    ids = numpy.char.add("user-", numpy.random.default_rng(0).integers(0, 10**7, rows).astype(str))
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table({"user": ids}), path)


def hash_ids(way: str, folder: Path) -> int:
    os.environ["TORCHWICK_DATA"] = str(folder)
    if way == "hash":
        return sum(len(batch["user"]) for batch in torchwick.batches(BATCH, hash={"user": BUCKETS}))
    lists = (batch["user"] for batch in torchwick.batches(BATCH))
    return sum(len(torch.tensor([zlib.crc32(text.encode()) % BUCKETS for text in texts])) for texts in lists)


def read(way: str, folder: Path) -> int:
    if way in ("hash", "loop"):
        return hash_ids(way, folder)
    files = [pyarrow.parquet.ParquetFile(path) for path in sorted(folder.iterdir())]
    if way == "pyarrow":
        return sum(len(batch) for file in files for batch in file.iter_batches(BATCH, use_threads=False))
    if way == "decode":
        return sum(len(batch) for file in files for batch in file.iter_batches(use_threads=False))
    if way == "table":
        return sum(len(file.read(use_threads=False)) for file in files)
    os.environ["TORCHWICK_DATA"] = str(folder)
    return sum(len(batch["x0"]) for batch in torchwick.batches(BATCH, shuffle=way == "shuffled"))


if sys.argv[1] == "write":
    write(Path(sys.argv[2]), int(sys.argv[3]))
elif sys.argv[1] == "write-ids":
    write_ids(Path(sys.argv[2]), int(sys.argv[3]))
else:
    for way in sys.argv[2:]:
        began = time.perf_counter()
        rows = read(way, Path(sys.argv[1]))
        print("measured", way, rows / (time.perf_counter() - began) / 1e6)
    print("measured memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
