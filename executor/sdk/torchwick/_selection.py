"""Decides what a batch holds, from columns, masks, fill and the merged schema."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from . import _names
from ._rows import DataError, Shard
from ._schema import Form, Node, Schema


class Shape(enum.Enum):
    VALUES = enum.auto()
    VECTORS = enum.auto()
    MASK = enum.auto()


class Encoder(Protocol):
    """Turns a column of ids into row numbers."""

    def check(self, name: str, output: Output) -> None:
        """Raises if the column does not suit it."""

    def encode(self, array: Any, kind: str) -> Any:
        """Takes a flat Arrow array, which may have nulls, and returns a numpy array of int64."""


class Output(NamedTuple):
    """One entry of a batch."""

    name: str
    node: Node
    shape: Shape
    type: str
    # Whether it comes as (values, offsets).
    is_ragged: bool = False
    # The value for nulls, or None.
    fill: Any = None
    # Whether a mask shows the rows in which it is null, and whether that mask shows each of its null values.
    has_mask: bool = False
    has_mask_of_values: bool = False
    # For vectors, a file's form that tells their width.
    sized: Form | None = None
    encoder: Encoder | None = None


def check_names(columns: list[str] | None, masks: list[str], shard: Shard) -> None:
    """Refuses what is no name, and what the job file leaves out of the dataset."""
    for name in [*(columns or ()), *masks]:
        if not isinstance(name, str):
            raise TypeError(f"columns and masks take names, unlike {name!r}")
        if shard.columns and not any(_names.covers(listed, name) for listed in shard.columns):
            if name in masks and name not in (columns or ()) and any(_names.covers(name, one) for one in shard.columns):
                continue
            key = f"datasets.{shard.name}.columns" if shard.name else "data.columns"
            raise DataError(f"the column {name} is not in {key}, which has {', '.join(shard.columns)}: add it there")


def select(schema: Schema, columns: list[str] | None, fill: Any, masks: list[str]) -> list[Output]:
    """Only the columns that are selected are merged, so that a conflict in another is no error."""
    if columns is None:
        outputs = [values(leaf.name, leaf) for node in schema.root.fields.values() for leaf in node.leaves()]
    else:
        outputs = [output for name in columns for output in named(name, schema.find(name))]
    masked = {spelling(name, node): node for name, node in zip(masks, map(schema.find, masks))}
    outputs = [with_nulls_settled(output, fill, list(masked.values())) for output in tell_apart(outputs)]
    taken = {output.name for output in outputs}
    for name, node in masked.items():
        if f"{name}.is_null" in taken:
            raise DataError(f"the mask of {name} would hide its field is_null: leave one of the two out")
        if node.is_in_list() and all(form.lists > 1 for form in node.all_forms()):
            raise too_deep(name, next(node.leaves()))
        outputs.append(Output(f"{name}.is_null", node, Shape.MASK, "bool", is_ragged=node.is_in_list()))
    return outputs


def with_encoders(outputs: list[Output], schema: Schema, encoders: Mapping[str, Encoder]) -> list[Output]:
    by_node = {}
    for name, encoder in encoders.items():
        node = schema.find(name)
        own = [output for output in outputs if output.node is node and output.shape is Shape.VALUES]
        if not own:
            raise DataError(f"the ids in {name} are no column of the batch: add it to columns, or name a field")
        encoder.check(name, own[0])
        by_node[node] = encoder
    return [output._replace(encoder=by_node.get(output.node)) for output in outputs]


def spelling(name: str, node: Node) -> str:
    """A batch spells a name as the script does, without the backticks that quote it."""
    return name if name.lower() == node.name.lower() else _names.unquote(name)


def named(name: str, node: Node) -> Iterator[Output]:
    name = spelling(name, node)
    if node.is_vector() and not node.is_leaf():
        yield Output(name, node, Shape.VECTORS, "float64", sized=node.sized_form())
        return
    for leaf in node.leaves():
        yield values(".".join([name, *leaf.path[len(node.path) :]]), leaf)


def values(name: str, leaf: Node) -> Output:
    merged = leaf.merged()
    if merged.lists > 1:
        raise too_deep(name, leaf)
    return Output(name, leaf, Shape.VALUES, merged.type, is_ragged=merged.lists == 1)


def too_deep(name: str, leaf: Node) -> DataError:
    return DataError(f"the column {name} holds {leaf.merged().spell()}, which is no tensor: leave it out with columns=")


def tell_apart(outputs: list[Output]) -> list[Output]:
    """Drops what is named twice, and puts backticks around a name with a dot if a field has the same name."""
    unique = list({(output.name, output.node.key): output for output in outputs}.values())
    nodes = collections.Counter(output.name for output in unique)
    return [
        output._replace(name=_names.quote(output.node.path)) if nodes[output.name] > 1 else output for output in unique
    ]


def with_nulls_settled(output: Output, fill: Any, masked: list[Node]) -> Output:
    value = fill_for(output, fill)
    has_mask = output.node in masked
    is_list_itself = output.is_ragged and not output.node.is_in_list()
    return output._replace(
        type=type_of_fill(value) if output.type == "null" else output.type,
        fill=value,
        has_mask=has_mask or any(is_list_around(node, output.node) for node in masked),
        has_mask_of_values=has_mask and not is_list_itself,
    )


def is_list_around(outer: Node, leaf: Node) -> bool:
    return any(form.list_at == len(outer.key) for form in leaf.forms) and leaf.key[: len(outer.key)] == outer.key


def fill_for(output: Output, fill: Any) -> Any:
    """A dict's entry for a struct, a list or a map holds for those of its fields that have none of their own."""
    if not isinstance(fill, Mapping):
        return fill
    if output.name in fill:
        return fill[output.name]
    name = _names.unquote(output.name).lower()
    depth = len(output.node.path)
    around = {name, *(".".join(output.node.path[:end]).lower() for end in range(1, depth))}
    keys = [key for key in fill if isinstance(key, str) and _names.unquote(key).lower() in around]
    return fill[max(keys, key=len)] if keys else None


def type_of_fill(value: Any) -> str:
    """No file gives a type to a column that is null in all of them."""
    for python_type, name in ((bool, "bool"), (float, "float64"), (str, "string"), (bytes, "binary")):
        if isinstance(value, python_type):
            return name
    return "int64"
