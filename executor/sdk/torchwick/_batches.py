"""torchwick.batches: hands a pass's batches to the script, and tells the tracker of each."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _callers, _local, _prefetch, _rows, _world
from ._blocks import Batcher, check_shape
from ._counts import ROWS
from ._position import Pass
from ._reading import Reading
from ._rows import DataError
from ._schedule import NO_REST, PassSchedule, Shape
from ._timing import counts_as_data
from ._tracker import tracker
from ._vocabulary import Vocabulary


class Batches:
    """One pass. It is an iterator, whose len() counts the batches that are left.

    It takes its position when it is first used, so that the script may call load() after batches().
    """

    def __init__(self, batcher: Batcher, call: Pass, prefetch: int) -> None:
        self.batcher = batcher
        self.call = call
        self.prefetch = prefetch
        self.reading: Reading | None = None
        # The stream yields each batch with its number in the pass, and its rows.
        self.stream: Iterator[tuple[int, int, dict[str, Any]]] | None = None
        self.pid = os.getpid()
        self.is_split_by_script = False
        self.look_at_worker()

    def look_at_worker(self) -> None:
        if _world.loader_worker() and _callers.splits_among_workers():
            self.is_split_by_script = True

    def begin(self) -> Reading:
        if self.pid != os.getpid():
            # It was made before a DataLoader started this worker.
            self.pid, self.reading, self.stream = os.getpid(), None, None
        if self.reading is None:
            self.reading = tracker().begin(self.call)
        return self.reading

    def __len__(self) -> int:
        record = self.begin().record
        return max(0, record.length - record.batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.look_at_worker()
        return self

    @counts_as_data
    def __next__(self) -> dict[str, Any]:
        reading = self.begin()
        if reading.is_exhausted:
            raise StopIteration
        try:
            if self.stream is None:
                self.stream = self.open(reading)
            number, rows, batch = next(self.stream, (-1, 0, {}))
        except Exception as error:
            tracker().note_error(error, reading)
            raise
        if number < 0:
            # A generator that has raised is exhausted too, but its pass must not count as finished.
            if reading.record.is_finished() or _world.loader_worker():
                tracker().note_end(reading)
            raise StopIteration
        if reading.handed < 2:
            reading.watch(batch)
        # A save that follows this batch's step must not bring it again.
        reading.record.batches = number + 1
        reading.handed += 1
        reading.unused += 1
        tracker().counts.values[2 * reading.index + ROWS] += rows
        return batch

    def open(self, reading: Reading) -> Iterator[tuple[int, int, dict[str, Any]]]:
        refuse_second_split()
        tracker().note_first_use(reading)
        record = reading.record
        stream = self.batcher.batches(record.schedule(), record.batches, record.length)
        worker = _world.loader_worker()
        if worker:
            _local.note_workers()
            own, workers = worker
            if not self.is_split_by_script:
                # A DataLoader asks its workers in turn, so the batches keep their order.
                stream = itertools.islice(stream, own, None, workers)
            elif own == 0 and workers > 1:
                _world.say(f"the script asks for num_workers, so it must split the pass {record.key} among them itself")
        return _prefetch.ahead(stream, self.prefetch) if self.prefetch else stream

    def __del__(self) -> None:
        if self.reading is not None and not self.reading.is_exhausted:
            self.reading.is_abandoned = True


def refuse_second_split() -> None:
    if _world.inner_rank() is not None:
        raise DataError(
            "each worker that this rank has started would get all of the rank's rows: "
            "have torchwick start them, with nproc_per_node, in place of mp.spawn"
        )
    if _world.size() > 1 and _callers.splits_among_ranks():
        raise DataError(
            "Accelerate's loader would split this rank's rows among the ranks again, and lose the rest: "
            "loop over torchwick.batches itself, and leave it out of prepare()"
        )


def make_shape(batch_size: int | None, global_batch_size: int | None) -> Shape:
    sizes = {"batch_size": batch_size, "global_batch_size": global_batch_size}
    given = {name: operator.index(size) for name, size in sizes.items() if size is not None}
    if len(given) != 1:
        raise TypeError("batches takes either batch_size, for each rank, or global_batch_size, for all ranks together")
    for name, size in given.items():
        if size < 1:
            raise ValueError(f"{name} must be 1 or more, unlike {size}")
    return {**given, "world_size": _world.size()}


def batches(
    batch_size: int | None = None,
    columns: Sequence[str] | None = None,
    *,
    global_batch_size: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    epochs: int = 1,
    fill: Any = None,
    masks: Sequence[str] | None = None,
    hash: Mapping[str, int] | None = None,
    vocabulary: Mapping[str, Vocabulary] | None = None,
    data: str | None = None,
    name: str | None = None,
    prefetch: int = 0,
    resume: bool = True,
) -> Batches:
    """Gives this rank's rows as {column: tensor}, in as many batches as every other rank gets.

    A batch has up to batch_size rows. With global_batch_size instead, the ranks' batches of one step have that many
    rows together, however many ranks there are.

    A list is (values, offsets), with one offset more than there are rows, and strings are a list. fill takes the
    place of nulls: one value, or one for each column. masks adds a boolean NAME.is_null for those columns.
    hash={NAME: n} turns a column's strings or integers into Spark's pmod(xxhash64(NAME), n), and
    vocabulary={NAME: v} into their rows in a Vocabulary. A thread reads prefetch batches ahead.

    data names one of the job's datasets, in place of its own data. The pass is called name, or else after that dataset,
    or "train".

    A save notes how far the pass has come, and after a restart it goes on from there. With resume=False it always
    gives all rows, and has no bearing on a restart.
    """
    try:
        shape = make_shape(batch_size, global_batch_size)
        epochs, prefetch = map(operator.index, (epochs, prefetch))
        seed = operator.index(seed) if shuffle else 0
        if epochs < 0:
            raise ValueError(f"epochs must be 0 or more, unlike {epochs}")
        if prefetch < 0:
            raise ValueError(f"prefetch counts batches, and cannot be {prefetch}")
        if columns is not None:
            columns = [columns] if isinstance(columns, str) else list(columns)
        if columns == []:
            raise ValueError("columns names none: leave it out for all")
        masks = [masks] if isinstance(masks, str) else list(masks or ())
        shard = _rows.shard(data)
        check_shape(shard, shape)
        from ._columns import Converter, encoders_for

        converter = Converter(shard, columns or shard.columns, fill, masks, encoders_for(hash or {}, vocabulary or {}))
        batcher = Batcher(converter, seed if shuffle else None)
    except Exception as error:
        if _world.has_agent() and _rows.is_given():
            tracker().note_error(error, None)
        raise
    name = (data or "train") if name is None else str(name)
    key = f"{name} of datasets.{data}" if data else name
    key = f"{key} with seed {seed}" if shuffle else key
    length = PassSchedule(shard, shape, NO_REST).length(epochs)
    call = Pass(name, key, _callers.loop_counters(), shape, epochs, length, bool(resume))
    if data:
        call.data = data
        call.data_id = shard.id
    return Batches(batcher, call, prefetch)
