"""torchwick.Vocabulary: gives each id its own row of a table. _ids.py has the arithmetic, and needs pyarrow."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _rows, _stream, _world
from ._agent import client

if TYPE_CHECKING:
    from torch import Tensor

    from ._ids import Counter

# The vocabularies that have learned without having loaded a state. Their rows are not those of any older table.
begun_empty: weakref.WeakSet[Vocabulary] = weakref.WeakSet()


class Vocabulary:
    """Numbers strings or integers from 1 on. An id keeps its row for good, and row 0 is for all unknown ids and nulls.

    An id is learned if one call of learn finds it min_count times. Once there are max_rows rows, no more are.
    """

    def __init__(self, *, min_count: int = 1, max_rows: int | None = None) -> None:
        _rows.parquet()
        from ._ids import KnownIds

        self.min_count = operator.index(min_count)
        self.max_rows = None if max_rows is None else operator.index(max_rows)
        if self.min_count < 1 or (self.max_rows is not None and self.max_rows < 1):
            raise ValueError(f"min_count and max_rows must be 1 or more, unlike {min_count} and {max_rows}")
        self.known = KnownIds()
        self._has_loaded = False

    def __len__(self) -> int:
        """The rows that a table needs, with the one for the unknown."""
        return 1 + len(self.known)

    def __call__(self, ids: Any) -> Any:
        """Returns the rows of a list or a tensor of ids. A list column's (values, offsets) keeps its offsets."""
        import torch

        if isinstance(ids, tuple) and len(ids) == 2 and isinstance(ids[1], torch.Tensor):
            return self(ids[0]), ids[1]
        return self.known.rows_of_values(ids)

    def ids(self, rows: Tensor | Sequence[int]) -> list[Any]:
        """Returns the ids that have these rows, and None for row 0."""
        return self.known.at(rows)

    def learn(self, *columns: str, data: str | None = None) -> int:
        """Gives rows to the new ids in these columns of the job's data, and returns how many. All ranks call it.

        The commonest come first. The result is the same on any number of ranks, and a second call adds nothing.
        data names one of the job's datasets, in place of its own data.
        """
        if not columns:
            raise TypeError('learn takes the names of the columns that hold the ids, as in learn("item", "history")')
        counter = self._count(list(columns), _rows.shard(data))
        common = counter.commonest(self.min_count)
        room = len(common) if self.max_rows is None else max(0, self.max_rows - len(self))
        self.known.append(common[:room])
        if not self._has_loaded:
            begun_empty.add(self)
        learned = min(room, len(common))
        left_out = f", and no room for {len(common) - room:,} more" if room < len(common) else ""
        _world.say(f"the vocabulary of {', '.join(columns)} has {len(self):,} rows, {learned:,} of them new{left_out}")
        return learned

    def _count(self, columns: list[str], shard: _rows.Shard) -> Counter:
        from ._columns import Converter
        from ._ids import Counter

        counter = Counter(self.known)
        # The fill only lets a list be null. No null is counted.
        converter = Converter(shard, columns, 0, [], dict.fromkeys(columns, counter))
        has_peers = _world.size() > 1 and _world.has_process_group() and _world.inner_rank() is None
        for span in _stream.in_turn(shard.spans if has_peers else list(all_spans(shard)), converter.names_read()):
            for _ in converter.read(span):
                if _world.has_agent():
                    # This shows progress, so that a long count is not taken for a hang.
                    client.call("report", metrics={})
        return counter.added_up_over_ranks() if has_peers else counter

    def state_dict(self) -> dict[str, Tensor]:
        """Tensors that only ever grow at their ends: ids for integers, and text and ends for strings."""
        return self.known.to_tensors()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """It must come before learn."""
        if self in begun_empty:
            raise RuntimeError("this vocabulary has learned already: load its state first, and then call learn")
        self.known.load_tensors(state)
        self._has_loaded = True

    def __getstate__(self) -> dict[str, Any]:
        return {"min_count": self.min_count, "max_rows": self.max_rows, **self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Vocabulary.__init__(self, min_count=state.pop("min_count"), max_rows=state.pop("max_rows"))
        self.load_state_dict(state)


# A pickle then names the class by its public name.
Vocabulary.__module__ = "torchwick"


def all_spans(shard: _rows.Shard) -> Iterator[_rows.Span]:
    """Without a process group the ranks cannot add their counts up, so each reads the rows of all."""
    if _world.size() == 1:
        yield from shard.spans
        return
    for rank in range(_world.size()):
        yield from _rows.spans_of(shard, rank, _world.size())
