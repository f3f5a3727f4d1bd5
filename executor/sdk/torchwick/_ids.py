"""Looks ids up and counts them, a whole array at a time.

Ids are held as an Arrow array of int64 or of large strings. Each has a key of 64 bits, by which it is sorted and
compared: an integer is its own key, and a string's is its XXH64.
"""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy
import pyarrow
import torch

from . import _hashing, _values, _world
from ._rows import DataError
from ._selection import Output

INTEGERS = pyarrow.int64()
STRINGS = pyarrow.large_string()
NO_IDS = pyarrow.nulls(0)


def integers(values: Any) -> Any:
    """Avoids pyarrow.array, which imports pandas if it can."""
    content = pyarrow.py_buffer(numpy.ascontiguousarray(values, numpy.int64))
    return pyarrow.Array.from_buffers(INTEGERS, len(values), [None, content])


def as_ids(array: Any, kind: str) -> Any:
    return array.cast(STRINGS if kind == "string" else INTEGERS)


def keys_of(ids: Any) -> Any:
    """What it gives for a null is undefined."""
    return _values.numbers(ids) if ids.type == INTEGERS else _hashing.hashes(ids, "string")


def joined(parts: list[Any]) -> Any:
    filled = [part for part in parts if len(part)]
    return pyarrow.concat_arrays(filled) if filled else NO_IDS


def check_column(name: str, output: Output) -> None:
    if output.type != "string" and output.type not in _hashing.WIDTHS:
        raise DataError(f"the column {name} is {output.type}, and a vocabulary takes only strings and integers")


class Index(NamedTuple):
    """The keys in rising order, and the row of each."""

    keys: Any
    rows: Any


class KnownIds:
    """The ids of the rows from 1 on. As an encoder, it turns a column into rows."""

    def __init__(self) -> None:
        self.ids = NO_IDS
        self._index: Index | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def append(self, ids: Any) -> None:
        if len(ids):
            self.ids = joined([self.ids, ids])
            self._index = None

    def check(self, name: str, output: Output) -> None:
        check_column(name, output)

    def encode(self, array: Any, kind: str) -> Any:
        if array.null_count == len(array):
            return numpy.zeros(len(array), numpy.int64)
        ids = as_ids(array, kind)
        rows = self.rows_of_keys(keys_of(ids), ids.type)
        if ids.null_count:
            rows[_values.null_mask(ids)] = 0
        return rows

    def rows_of_keys(self, keys: Any, id_type: Any) -> Any:
        if not len(self):
            return numpy.zeros(len(keys), numpy.int64)
        require_same_type(self.ids.type, id_type)
        if self._index is None:
            known = keys_of(self.ids)
            order = numpy.argsort(known)
            self._index = Index(known[order], order + 1)
        places = numpy.searchsorted(self._index.keys, keys).clip(max=len(self) - 1)
        return numpy.where(self._index.keys[places] == keys, self._index.rows[places], 0)

    def rows_of_values(self, values: Any) -> torch.Tensor:
        if isinstance(values, torch.Tensor):
            if values.is_floating_point() or values.dtype == torch.bool:
                raise TypeError(f"a vocabulary takes strings or integers, unlike {values.dtype}")
            rows = self.rows_of_keys(values.cpu().long().reshape(-1).numpy(), INTEGERS)
            return torch.from_numpy(rows).view(values.shape).to(values.device)
        if isinstance(values, (str, bytes, int)):
            raise TypeError(f"a vocabulary takes a list of ids, as in [{values!r}]")
        array = pyarrow.array(values)
        if array.null_count < len(array) and str(array.type) not in ("string", "large_string", *_hashing.WIDTHS):
            raise TypeError(f"a vocabulary takes strings or integers, unlike {array.type}")
        return torch.from_numpy(self.encode(array, "int64" if pyarrow.types.is_integer(array.type) else "string"))

    def at(self, rows: Any) -> list[Any]:
        wanted = torch.as_tensor(rows, dtype=torch.int64).cpu().reshape(-1).numpy()
        outside = wanted[(wanted < 0) | (wanted > len(self))]
        if len(outside):
            raise IndexError(f"the vocabulary has {len(self) + 1} rows, and so no row {outside[0]}")
        found = iter(self.ids.take(integers(wanted[wanted > 0] - 1)).to_pylist())
        return [next(found) if row else None for row in wanted]

    def to_tensors(self) -> dict[str, torch.Tensor]:
        if self.ids.type != STRINGS:
            return {"ids": torch.tensor(_values.convert(self.ids, "int64"), device="cpu")}
        _, offsets, text = self.ids.buffers()
        ends = numpy.frombuffer(offsets, numpy.int64, len(self) + 1)[1:]
        content = numpy.frombuffer(text or b"", numpy.uint8, ends[-1])
        return {"text": torch.tensor(content, device="cpu"), "ends": torch.tensor(ends, device="cpu")}

    def load_tensors(self, state: Mapping[str, torch.Tensor]) -> None:
        if set(state) == {"ids"}:
            ids = integers(state["ids"].cpu().numpy())
        elif set(state) == {"text", "ends"}:
            offsets = numpy.concatenate([[0], state["ends"].cpu().numpy()])
            buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(state["text"].cpu().numpy())]
            ids = pyarrow.Array.from_buffers(STRINGS, len(offsets) - 1, buffers)
            ids.validate(full=True)
        else:
            raise ValueError(f"that is not the state_dict() of a vocabulary: it has the keys {sorted(state)[:5]}")
        self.ids = joined([ids])
        self._index = None


def require_same_type(known: Any, given: Any) -> None:
    """Otherwise every id would silently be an unknown one."""
    if known != given:
        words = {INTEGERS: "integers", STRINGS: "strings"}
        raise DataError(f"the vocabulary holds {words[known]}, and is given {words[given]}: cast the ids to one type")


class Tally(NamedTuple):
    """Ids, their keys, and how often each was found."""

    ids: Any
    keys: Any
    counts: Any

    def compact(self) -> Tally:
        """Has each id once, in the order of the keys."""
        keys, firsts, places = numpy.unique(self.keys, return_index=True, return_inverse=True)
        counts = numpy.bincount(places, self.counts, len(keys)).astype(numpy.int64)
        return Tally(self.ids.take(integers(firsts)), keys, counts)


class Counter:
    """Counts the ids that are not known yet. It is an encoder too, since that is how it gets to see a column."""

    def __init__(self, known: KnownIds) -> None:
        self._known = known
        # The first is the sum of all that came before the others.
        self._tallies = [Tally(NO_IDS, numpy.empty(0, numpy.int64), numpy.empty(0, numpy.int64))]
        self._waiting = 0

    def check(self, name: str, output: Output) -> None:
        check_column(name, output)

    def encode(self, array: Any, kind: str) -> Any:
        if array.null_count < len(array):
            ids = as_ids(array, kind).drop_null()
            found = Tally(ids, keys_of(ids), numpy.ones(len(ids))).compact()
            new = numpy.flatnonzero(self._known.rows_of_keys(found.keys, ids.type) == 0)
            self._add(Tally(found.ids.take(integers(new)), found.keys[new], found.counts[new]))
        return numpy.zeros(len(array), numpy.int64)

    def _add(self, tally: Tally) -> None:
        if not len(tally.ids):
            return
        if len(self._tallies[-1].ids):
            require_same_type(self._tallies[-1].ids.type, tally.ids.type)
        self._tallies.append(tally)
        self._waiting += len(tally.ids)
        # Adding up whenever the memory has doubled bounds both that and the time.
        if self._waiting > len(self._tallies[0].ids):
            self._total()

    def _total(self) -> Tally:
        ids, keys, counts = zip(*self._tallies)
        self._tallies = [Tally(joined(list(ids)), numpy.concatenate(keys), numpy.concatenate(counts)).compact()]
        self._waiting = 0
        return self._tallies[0]

    def added_up_over_ranks(self) -> Counter:
        """The ranks send in turn, so that none has to hold the counts of all at once."""
        own = pickle.dumps(self._total())
        total = Counter(self._known)
        for rank in range(_world.size()):
            message = [own if rank == torch.distributed.get_rank() else b""]
            torch.distributed.broadcast_object_list(message, rank)
            total._add(pickle.loads(message[0]))
        return total

    def commonest(self, min_count: int) -> Any:
        """The ids that were found that often, by falling count and then by key."""
        total = self._total()
        order = numpy.argsort(-total.counts, kind="stable")
        return total.ids.take(integers(order[total.counts[order] >= min_count]))
