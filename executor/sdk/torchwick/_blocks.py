"""Cuts rows into this rank's batches: as many on every rank, every row once, from any position."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from . import _parquet, _rows, _stream, _world
from ._rows import DataError
from ._schedule import PassSchedule, Schedule, Shape, Stretch

if TYPE_CHECKING:
    from ._columns import Converter

# Rows are converted, and shuffled, in blocks of whole batches of about this size.
BLOCK_ROWS = 1 << 16

Columns = dict[str, Any]
# Some rows: how many, and their columns.
Piece = tuple[int, Columns]


def check_shape(shard: _rows.Shard, shape: Shape) -> None:
    schedule = Schedule(shard.total_rows, shape, shard.is_dealt)
    world = schedule.world
    if schedule.per_step < world:
        raise DataError(f"a global_batch_size of {schedule.per_step} leaves some of {world} ranks without a row")
    if not schedule.is_possible():
        size = -(-schedule.per_step // world)
        raise DataError(f"{shard.total_rows} rows make no equal number of batches of up to {size} on {world} ranks")


def batches_per_block(schedule: Schedule) -> int:
    return max(1, BLOCK_ROWS // -(-schedule.per_step // schedule.world))


class Batcher:
    def __init__(self, converter: Converter, seed: int | None) -> None:
        self.shard = converter.shard
        self.seed = seed
        self.converter = converter

    def batches(self, plan: PassSchedule, start: int, stop: int) -> Iterator[tuple[int, int, Columns]]:
        """Yields each batch with its number and its rows. stop is the end of an epoch, or no more than start."""
        while start < stop:
            schedule, epoch, step = plan.locate(start)
            is_rest = schedule is plan.of_rest
            for rows, batch in self.rest(plan, epoch, step) if is_rest else self.epoch(schedule, epoch, step):
                yield start, rows, batch
                start += 1

    def epoch(self, schedule: Schedule, epoch: int, step: int) -> Iterator[Piece]:
        rank = _world.rank()
        for first, block in self.blocks(self.shard.spans, schedule, rank, epoch, schedule.before(rank, step)):
            yield from split(block, schedule, first, max(first, step))

    def rest(self, plan: PassSchedule, epoch: int, step: int) -> Iterator[Piece]:
        rank = _world.rank()
        origin = Schedule(self.shard.total_rows, plan.rest.origin, self.shard.is_dealt)
        pieces = (piece for one in plan.own_rest(rank, step) for piece in self.stretch(one, origin, epoch))
        firsts = range(step, plan.of_rest.steps, batches_per_block(plan.of_rest))
        for first, block in zip(firsts, regroup(pieces, block_sizes(plan.of_rest, rank, firsts))):
            yield from split(block, plan.of_rest, first, first)

    def stretch(self, wanted: Stretch, origin: Schedule, epoch: int) -> Iterator[Piece]:
        """Reads in the order of one of the ranks that began the epoch, and keeps the rows that are wanted."""
        spans = _rows.spans_of(self.shard, wanted.rank, origin.world)
        for first, block in self.blocks(spans, origin, wanted.rank, epoch, wanted.start):
            offset = origin.before(wanted.rank, first)
            end = origin.before(wanted.rank, first + batches_per_block(origin))
            start = max(wanted.start, offset) - offset
            stop = min(wanted.stop, end) - offset
            yield stop - start, part(block, start, stop)
            if end >= wanted.stop:
                return

    def random(self, rank: int, *purpose: int) -> Any:
        import numpy

        assert self.seed is not None
        return numpy.random.RandomState(numpy.random.PCG64([self.seed % 2**64, rank, *purpose]))

    def blocks(
        self, spans: list[_rows.Span], schedule: Schedule, rank: int, epoch: int, row: int
    ) -> Iterator[tuple[int, Columns]]:
        """Yields a rank's blocks in an epoch, each with its first step, from the block that has one of its rows on.

        Positions that are stored rely on this order, so it must never change.
        """
        from . import _arrays

        if self.seed is not None:
            spans = [group for span in _stream.in_turn(spans, []) for group in _parquet.by_row_group(span)]
            spans = [spans[i] for i in self.random(rank, epoch).permutation(len(spans))]
        per_block = batches_per_block(schedule)
        all_firsts = range(0, schedule.steps, per_block)
        skipped = sum(schedule.before(rank, first + per_block) <= row for first in all_firsts)
        firsts = all_firsts[skipped:]
        sizes = block_sizes(schedule, rank, firsts)
        spans = _rows.cut(spans, schedule.before(rank, firsts[0]), schedule.rows_of(rank))
        for first, size, block in zip(firsts, sizes, regroup(self.pieces(spans), sizes)):
            if self.seed is not None:
                order = self.random(rank, epoch, first + 1).permutation(size)
                block = {name: _arrays.reorder(column, order) for name, column in block.items()}
            yield first, block

    def pieces(self, spans: list[_rows.Span]) -> Iterator[Piece]:
        for span in _stream.in_turn(spans, self.converter.names_read()):
            yield from self.converter.read(span)


def block_sizes(schedule: Schedule, rank: int, firsts: range) -> list[int]:
    return [schedule.before(rank, first + firsts.step) - schedule.before(rank, first) for first in firsts]


def split(block: Columns, schedule: Schedule, first: int, start: int) -> Iterator[Piece]:
    """Yields this rank's batches from the step start on, out of the block that begins at the step first."""
    from . import _arrays

    rank = _world.rank()
    offset = schedule.before(rank, first)
    steps = range(start, min(first + batches_per_block(schedule), schedule.steps) + 1)
    bounds = [schedule.before(rank, step) - offset for step in steps]
    batches = zip(*(_arrays.split(column, bounds) for column in block.values()))
    for begin, end, values in zip(bounds, bounds[1:], batches):
        yield end - begin, dict(zip(block, values))


def part(columns: Columns, start: int, stop: int) -> Columns:
    from . import _arrays

    return {name: _arrays.part(column, start, stop) for name, column in columns.items()}


def regroup(pieces: Iterator[Piece], sizes: Iterable[int]) -> Iterator[Columns]:
    """Yields the pieces' rows in blocks of these sizes."""
    from . import _arrays

    piece: Columns = {}
    used = rows = 0
    for missing in sizes:
        parts = []
        while missing:
            if used == rows:
                rows, piece = next(pieces)
                used = 0
            taken = min(missing, rows - used)
            parts.append(part(piece, used, used + taken))
            used += taken
            missing -= taken
        yield {name: _arrays.join([one[name] for one in parts]) for name in parts[0]}
