"""Turns a DataFrame's Arrow batches into those of torchwick.batches, and a scorer's answers into Arrow columns."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import pyarrow
import pyarrow.parquet

from .. import _arrays, _footers
from .._columns import Converter, FileReader, encoders_for
from .._fields import Fields
from .._rows import Shard, Span, naming

ORIGIN = "the DataFrame"


class FrameConverter:
    """Has the reader of Parquet files take the schema for that of a file, so that both make the very same batches."""

    def __init__(self, schema: Any, request: Mapping[str, Any]) -> None:
        empty = io.BytesIO()
        pyarrow.parquet.write_table(schema.empty_table(), empty, store_schema=False)
        file = pyarrow.parquet.ParquetFile(empty)
        forms = [form._replace(all_null=form.type == "null")._asdict() for form in _footers.describe(file)]
        described = [{name: value for name, value in form.items() if name != "file"} for form in forms]
        shard = Shard("", 0, {}, [], schemas=[{"file": ORIGIN, "columns": described}])
        encoders = encoders_for(request["hash"], {})
        self.converter = Converter(shard, request["columns"], request["fill"], request["masks"], encoders)
        self.reader = FileReader(self.converter, file, Span("", ORIGIN, 0, 0, {}))
        self.read = sorted({output.node.path[0] for output in self.converter.outputs})

    def batches(self, rows: Any, batch_size: int) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields each batch with its number of rows."""
        with naming(ORIGIN):
            wanted = pyarrow.RecordBatch.from_arrays([rows.column(name) for name in self.read], self.read)
            fields = Fields(wanted, self.converter.schema.key)
            columns = {one.name: _arrays.join([self.reader.column(one, fields)]) for one in self.converter.outputs}
        bounds = [*range(0, len(rows), batch_size), len(rows)]
        batches = zip(*(_arrays.split(column, bounds) for column in columns.values()))
        for begin, end, values in zip(bounds, bounds[1:], batches):
            yield end - begin, dict(zip(columns, values))


def to_columns(answer: Any, returns: Any, rows: int) -> list[Any]:
    if not isinstance(answer, Mapping) or set(answer) != set(returns.names):
        given = f"the keys {list(answer)}" if isinstance(answer, Mapping) else f"a {type(answer).__name__}"
        raise TypeError(f"the scorer must give a dict with the keys {returns.names}, and has given {given}")
    columns = []
    for field in returns:
        try:
            column = to_arrow(answer[field.name], field.type)
        except (pyarrow.ArrowException, TypeError, ValueError) as error:
            raise TypeError(f"the scorer's {field.name} is no {field.type}, as returns says: {error}") from None
        if len(column) != rows:
            raise ValueError(f"the scorer has given {len(column)} values of {field.name} for {rows} rows")
        columns.append(column)
    return columns


def to_arrow(values: Any, kind: Any) -> Any:
    """Takes a tensor or an array, a list, or for a list column (values, offsets). The result shares no memory."""
    is_list = pyarrow.types.is_list(kind)
    if is_list and isinstance(values, tuple):
        items, offsets = values
        return pyarrow.ListArray.from_arrays(to_arrow(offsets, pyarrow.int32()), to_arrow(items, kind.value_type), kind)
    if hasattr(values, "detach"):
        import torch

        values = values.detach().cpu()
        values = (values.float() if values.dtype in (torch.bfloat16, torch.float16) else values).numpy()
    if not isinstance(values, numpy.ndarray):
        return pyarrow.array(values, kind)
    if is_list and values.ndim > 1:
        offsets = numpy.arange(len(values) + 1) * values.shape[1]
        return to_arrow((values.reshape(-1, *values.shape[2:]), offsets), kind)
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"it has the shape {values.shape}")
    # The scorer may write into its tensor again for the next batch.
    return pyarrow.array(values.copy()).cast(kind)
