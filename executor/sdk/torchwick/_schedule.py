"""Which rows go into which step. It is plain arithmetic, so every rank can tell what all ranks have consumed.

An epoch begins with each rank reading its own shard. If the world size or the batch size changes in the middle of it,
what those ranks have left is laid end to end as the rest, and cut anew. Later epochs begin afresh.
"""

from __future__ import annotations

from typing import NamedTuple

from ._rows import Shard

# world_size, and either batch_size or global_batch_size.
Shape = dict[str, int]


class Stretch(NamedTuple):
    """Consecutive rows in the order in which one of the ranks that began the epoch would have read them."""

    rank: int
    start: int
    stop: int


class Rest(NamedTuple):
    """What was left of an epoch when the pass's shape changed. Without stretches, that was between two epochs."""

    # The number of the pass's first batch in its present shape, and the epoch that follows the rest.
    first_batch: int
    next_epoch: int
    # The shape in which the epoch began.
    origin: Shape
    stretches: list[Stretch]


NO_REST = Rest(0, 0, {}, [])


def dealt(rows: int, world: int, turn: int) -> int:
    """How many of the rows a rank gets if they are dealt out in turn."""
    return rows // world + (turn < rows % world)


class Schedule:
    """The steps of one epoch, or of a rest."""

    def __init__(self, rows: int, shape: Shape, is_dealt: bool) -> None:
        self.rows = rows
        self.world = shape["world_size"]
        self.is_global = "global_batch_size" in shape
        self.per_step = shape["global_batch_size"] if self.is_global else shape["batch_size"] * self.world
        self.steps = -(-rows // self.per_step)
        # Whether the first ranks have the odd rows. Otherwise those are spread evenly.
        self.is_dealt = is_dealt

    def is_possible(self) -> bool:
        """Whether every rank can have a row in every step."""
        return self.rows // self.world >= self.steps

    def turn(self, rank: int) -> int:
        """A rank's place if those with an odd row come first."""
        if self.is_dealt:
            return rank
        odd = self.rows % self.world
        earlier = odd * rank // self.world
        has_one = odd * (rank + 1) // self.world > earlier
        return earlier if has_one else odd + rank - earlier

    def rows_of(self, rank: int) -> int:
        return dealt(self.rows, self.world, self.turn(rank))

    def before(self, rank: int, step: int) -> int:
        """How many rows a rank has in the steps before this one."""
        if self.is_global:
            return dealt(self.all_before(step), self.world, self.turn(rank))
        return self.rows_of(rank) * min(step, self.steps) // max(1, self.steps)

    def all_before(self, step: int) -> int:
        step = min(step, self.steps)
        if self.is_global:
            # The last steps must have a row left for each rank.
            return min(step * self.per_step, self.rows - (self.steps - step) * self.world)
        each, odd = divmod(self.rows, self.world)
        steps = max(1, self.steps)
        return odd * ((each + 1) * step // steps) + (self.world - odd) * (each * step // steps)


class PassSchedule:
    """The steps of a pass: its rest, and then whole epochs. A batch's number counts through them all."""

    def __init__(self, shard: Shard, shape: Shape, rest: Rest) -> None:
        self.shape = shape
        self.rest = rest
        self.of_epoch = Schedule(shard.total_rows, shape, shard.is_dealt)
        self.of_rest = Schedule(sum(one.stop - one.start for one in rest.stretches), shape, is_dealt=True)
        self.after_rest = rest.first_batch + self.of_rest.steps

    def length(self, epochs: int) -> int:
        if epochs < self.rest.next_epoch:
            return self.rest.first_batch
        return self.after_rest + (epochs - self.rest.next_epoch) * self.of_epoch.steps

    def locate(self, batch: int) -> tuple[Schedule, int, int]:
        """The schedule that has a batch, its epoch, and its step in that schedule."""
        if batch < self.after_rest:
            return self.of_rest, self.rest.next_epoch - 1, batch - self.rest.first_batch
        epochs, step = divmod(batch - self.after_rest, max(1, self.of_epoch.steps))
        return self.of_epoch, self.rest.next_epoch + epochs, step

    def all_before(self, batch: int) -> int:
        """How many rows all ranks have had before a batch, in whatever shapes."""
        schedule, epoch, step = self.locate(batch)
        return (epoch + 1) * self.of_epoch.rows - schedule.rows + schedule.all_before(step)

    def own_rest(self, rank: int, step: int) -> list[Stretch]:
        """A rank's part of the rest, from one of its steps on."""
        each, odd = divmod(self.of_rest.rows, self.of_rest.world)
        first = rank * each + min(rank, odd)
        return cut(self.rest.stretches, first + self.of_rest.before(rank, step), first + self.of_rest.rows_of(rank))

    def rest_from(self, batch: int) -> Rest:
        """What is left of the epoch if the shape changes before a batch."""
        schedule, epoch, step = self.locate(batch)
        ranks = range(schedule.world)
        if schedule is self.of_rest:
            left = [stretch for rank in ranks for stretch in self.own_rest(rank, step)]
            return Rest(batch, epoch + 1, self.rest.origin, join(left))
        if step == 0:
            return Rest(batch, epoch, {}, [])
        left = [Stretch(rank, schedule.before(rank, step), schedule.rows_of(rank)) for rank in ranks]
        return Rest(batch, epoch + 1, self.shape, left)


def cut(stretches: list[Stretch], start: int, stop: int) -> list[Stretch]:
    """The rows from start to stop, of the stretches laid end to end."""
    kept = []
    offset = 0
    for one in stretches:
        begin = max(one.start, one.start + start - offset)
        end = min(one.stop, one.start + stop - offset)
        if begin < end:
            kept.append(Stretch(one.rank, begin, end))
        offset += one.stop - one.start
    return kept


def join(stretches: list[Stretch]) -> list[Stretch]:
    """Undoes the cuts at which no row was consumed, so that resizes without steps between them leave no trace."""
    joined: list[Stretch] = []
    for one in stretches:
        if joined and (joined[-1].rank, joined[-1].stop) == (one.rank, one.start):
            joined[-1] = joined[-1]._replace(stop=one.stop)
        else:
            joined.append(one)
    return joined
