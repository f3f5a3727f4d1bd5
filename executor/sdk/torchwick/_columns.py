"""Reads the rows of any file into the same columns, with the same types."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import pyarrow

from . import _calendar, _footers, _hashing, _parquet, _schema, _selection, _values
from ._arrays import Ragged, Vectors
from ._fields import Field, Fields
from ._leaves import leaves_of
from ._names import Path
from ._rows import DataError, Shard, Span
from ._selection import Encoder, Output, Shape
from ._vocabulary import Vocabulary


def encoders_for(buckets: Mapping[str, int], vocabularies: Mapping[str, Any]) -> dict[str, Encoder]:
    """Takes the arguments hash and vocabulary."""
    encoders: dict[str, Encoder] = {name: _hashing.Buckets(count) for name, count in buckets.items()}
    for name, vocabulary in vocabularies.items():
        if name in encoders:
            raise ValueError(f"both hash and vocabulary name {name}: leave it out of one")
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary needs a torchwick.Vocabulary for {name}, unlike {type(vocabulary).__name__}")
        encoders[name] = vocabulary.known
    return encoders


class Converter:
    """Holds what is the same for all files. It looks at their schemas only once rows are wanted."""

    def __init__(
        self, shard: Shard, columns: list[str] | None, fill: Any, masks: list[str], encoders: Mapping[str, Encoder]
    ) -> None:
        _selection.check_names(columns, masks, shard)
        self.shard = shard
        self.columns = columns
        self.fill = fill
        self.masks = masks
        self.encoders = encoders
        # The width of each column of vectors, and a file that has it.
        self.widths: dict[Path, tuple[int, str]] = {}

    @functools.cached_property
    def schema(self) -> _schema.Schema:
        # A list of files that an earlier release has frozen has no schemas, but then all its files have the same.
        spans = self.shard.every_span or self.shard.spans
        forms = _schema.forms_of(self.shard.schemas) or _footers.forms_in(spans)
        return _schema.Schema(forms, self.shard.partition_types)

    @functools.cached_property
    def outputs(self) -> list[Output]:
        outputs = _selection.select(self.schema, self.columns, self.fill, self.masks)
        return _selection.with_encoders(outputs, self.schema, self.encoders)

    def names_read(self) -> list[str]:
        """The columns and fields that are read, for the agent to fetch ahead."""
        nodes = [output.node for output in self.outputs if output.shape is not Shape.MASK]
        # A mask needs only one leaf of its column, and any that is read anyway will do.
        for masked in (output.node for output in self.outputs if output.shape is Shape.MASK):
            if not any(node.key[: len(masked.key)] == masked.key for node in nodes):
                nodes.append(masked)
        return [node.name for node in nodes]

    def read(self, span: Span) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields pieces of the span: how many rows each has, and its columns."""
        outputs = self.outputs
        with _parquet.open_file(span) as file:
            reader = FileReader(self, file, span)
            for batch in _parquet.read(file, span, reader.leaves):
                fields = Fields(batch, self.schema.key)
                yield len(batch), {output.name: reader.column(output, fields) for output in outputs}


class FileReader:
    """Knows how one file differs from the merged schema."""

    def __init__(self, converter: Converter, file: Any, span: Span) -> None:
        self.converter = converter
        self.span = span
        self.all_leaves = leaves_of(file.schema_arrow)
        # The numbers of the leaves at or below each key.
        self.below: dict[Path, list[int]] = {}
        keys = [converter.schema.key(leaf.path) for leaf in self.all_leaves]
        for number, key in enumerate(keys):
            for depth in range(1, len(key) + 1):
                self.below.setdefault(key[:depth], []).append(number)
        self.leaves = self.choose_leaves()
        metadata = file.metadata.metadata or {}
        self.julian = {keys[n] for n in self.leaves if _calendar.is_julian(file.schema.column(n), metadata)}

    def choose_leaves(self) -> list[int]:
        chosen: set[int] = set()
        outputs = self.converter.outputs
        for output in outputs:
            if output.shape is not Shape.MASK:
                chosen.update(self.below.get(output.node.key, []))
        # Any one leaf tells where the columns around it are null, and how long their lists are.
        for output in outputs:
            key = output.node.key
            if output.is_ragged or (output.shape is Shape.MASK and key in self.below):
                around = (self.below.get(key[:depth]) for depth in range(len(key), 0, -1))
                nearest = next(filter(None, around), None)
                if nearest and chosen.isdisjoint(nearest):
                    chosen.add(nearest[0])
        wholes = {self.all_leaves[number].whole for number in chosen} - {None}
        return [number for number, leaf in enumerate(self.all_leaves) if number in chosen or leaf.whole in wholes]

    def column(self, output: Output, fields: Fields) -> Any:
        try:
            if output.node.folder_keys and output.node.key not in self.below:
                return self.folder_column(output, fields.rows)
            if output.shape is Shape.VECTORS:
                return self.vectors(output, fields)
            if output.shape is Shape.MASK:
                return mask(output, fields)
            field = fields.get(output.node.key, output.is_ragged)
            if field.lists is None:
                return self.values(output, field.items)
            if field.lists.has_nulls and not output.has_mask:
                self.require_fill(output)
            return Ragged(self.values(output, field.items), field.lists.lengths)
        except pyarrow.ArrowException as error:
            raise DataError(f"the column {output.name} cannot be read as {output.type}: {error}") from None

    def values(self, output: Output, array: Any) -> Any:
        if output.encoder is not None:
            return output.encoder.encode(array, output.type)
        values = _values.convert(array, output.type)
        if output.node.key in self.julian:
            values = _calendar.to_gregorian(values, output.type)
        if array.null_count:
            return numpy.where(_values.null_mask(array), self.filler(output), values)
        return values

    def filler(self, output: Output) -> Any:
        if not output.has_mask_of_values:
            self.require_fill(output)
        return _values.filler(output.name, output.type, 0 if output.fill is None else output.fill)

    def require_fill(self, output: Output) -> None:
        if output.fill is not None:
            return
        name = output.name
        if output.node.key in self.below or output.node.folder_keys:
            raise DataError(f"the column {name} has nulls: say what takes their place, as in fill={{{name!r}: 0}}")
        raise DataError(
            f"the column {name} has nulls, as it is in {output.node.all_forms()[0].file} and not in this file: "
            f"say what takes their place, as in fill={{{name!r}: 0}}, or leave it out with columns="
        )

    def folder_column(self, output: Output, rows: int) -> Any:
        texts = (self.span.partition[key] for key in output.node.folder_keys if key in self.span.partition)
        text = next(texts, None)
        if output.shape is Shape.MASK:
            return numpy.full(rows, text is None)
        if output.is_ragged:
            raise DataError(f"the column {output.name} is a folder here, and a list in {output.node.forms[0].file}")
        if output.encoder is not None:
            known = None if text is None else _values.parse(text, output.type)
            return self.values(output, pyarrow.repeat(known, rows))
        value = self.filler(output) if text is None else _values.parse(text, output.type)
        return numpy.full(rows, value, _values.dtype_of(output.type))

    def vectors(self, output: Output, fields: Fields) -> Vectors:
        parts = {field.key[-1]: field.key for field in output.node.fields.values()}
        kinds = fields.get(parts["type"], is_ragged=False).items
        is_null = _values.null_mask(kinds)
        is_sparse = (_values.convert(kinds, "int64") == 0) & ~is_null
        sizes = _values.convert(fields.get(parts["size"], is_ragged=False).items, "int64")
        indices = vector_part(output, fields.get(parts["indices"], is_ragged=True), "int64")
        values = vector_part(output, fields.get(parts["values"], is_ragged=True), "float64")
        width = self.one_width(output, numpy.where(is_sparse, sizes, values.lengths)[~is_null])
        is_inside = (indices.values >= 0) & (indices.values < width)
        if not is_inside.all() or (indices.lengths != numpy.where(is_sparse, values.lengths, 0)).any():
            raise DataError(f"the column {output.name} has a vector whose indices do not fit its values or its size")
        blanks = numpy.where(is_null, self.filler(output), 0.0) if is_null.any() else numpy.zeros(fields.rows)
        return Vectors(indices, values, blanks, width)

    def one_width(self, output: Output, widths: Any) -> int:
        known = self.converter.widths
        key = output.node.key
        if output.sized is not None:
            known[key] = (output.sized.width, output.sized.file)
        if key not in known and len(widths) == 0:
            raise DataError(f"the vectors in {output.name} are null here, and no file's footer tells their length")
        width, file = known.setdefault(key, (int(widths[:1].sum()), self.span.uri))
        others = widths[widths != width]
        if len(others):
            raise _schema.conflict(output.name, f"a vector of {width}", file, f"one of {others[0]}", self.span.uri)
        return width


def vector_part(output: Output, field: Field, kind: str) -> Ragged:
    assert field.lists is not None
    if field.items.null_count:
        raise DataError(f"the column {output.name} has a vector with a null inside: read its fields by their names")
    return Ragged(_values.convert(field.items, kind), field.lists.lengths)


def mask(output: Output, fields: Fields) -> Any:
    if output.is_ragged:
        field = fields.get(output.node.key, is_ragged=True)
        assert field.lists is not None
        return Ragged(_values.null_mask(field.items), field.lists.lengths)
    own = fields.by_key.get(output.node.key)
    return numpy.ones(fields.rows, bool) if own is None else _values.null_mask(own.array)
