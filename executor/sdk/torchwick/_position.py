"""How far each pass over the data has come, and its stored form.

Every rank has had as many batches, so one rank's count serves all. With the pass's shape and its rest, that count
says exactly which rows have been consumed.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from . import _rows
from ._schedule import NO_REST, PassSchedule, Rest, Shape, Stretch


@dataclasses.dataclass(eq=False)
class Pass:
    """One call of batches."""

    name: str
    # The key is the name with the seed, and the loop is the counters of the script's loops around the call.
    key: str
    loop: list[int] | None
    shape: Shape
    epochs: int
    length: int
    resume: bool = True
    batches: int = 0
    # The most batches that one step has used. It is 0 if no optimizer step has used this pass.
    per_step: int = 0
    is_open: bool = True
    # Whether a save has come in the middle of it.
    was_saved_in: bool = False
    # Whether it looks like an evaluation: it began after a step, ran without gradients, or was followed by a report.
    scores: bool = False
    # The metrics that were reported after its end, and before the next pass that trains.
    reported: list[str] = dataclasses.field(default_factory=list)
    # The name and the id of the dataset that it reads. Both are empty for the job's own data.
    data: str = ""
    data_id: str = ""
    rest: Rest = NO_REST

    def schedule(self) -> PassSchedule:
        return PassSchedule(_rows.shard(self.data), self.shape, self.rest)

    def rewind(self) -> None:
        self.batches = 0
        self.rest = NO_REST

    def is_finished(self) -> bool:
        return self.batches >= self.length

    def is_lookup(self) -> bool:
        """Whether it reads a named dataset without training on it, as a script does that fills a table of items."""
        return bool(self.data) and not self.per_step and not self.was_saved_in


class Position(NamedTuple):
    data: str
    passes: list[Pass]
    # The metrics that were reported before any pass.
    reported: list[str]

    def is_read_again(self, recorded: Pass) -> bool:
        """Whether a pass has left nothing in the saved model, so that a restart gives all of it."""
        if not recorded.resume or recorded.batches == 0:
            return True
        if recorded.per_step or recorded.was_saved_in or not any(other.per_step for other in self.passes):
            return False
        return recorded.scores or recorded.is_lookup() or not recorded.is_finished()


def encode(position: Position) -> dict[str, Any]:
    """The form in a checkpoint's _sdk.json. The first release reads only `data` and `passes`."""
    if not position.passes:
        return {}
    newest: dict[str, dict[str, Any]] = {}
    for one in position.passes:
        number = newest[one.key]["number"] + 1 if one.key in newest else 0
        newest[one.key] = {"number": number, "shape": one.shape, "batches": one.batches}
    calls = [to_record(one) for one in position.passes]
    return {"data": position.data, "passes": newest, "calls": calls, "reported": position.reported}


def decode(stored: dict[str, Any]) -> Position:
    if "calls" in stored:
        return Position(stored["data"], [from_record(call) for call in stored["calls"]], stored["reported"])
    passes = []
    for key, newest in stored["passes"].items():
        name = key.rpartition(" with seed ")[0] or key
        # That release kept only each key's newest pass, and not how long it was.
        for number in range(newest["number"] + 1):
            batches = newest["batches"] if number == newest["number"] else UNKNOWN_LENGTH
            passes.append(Pass(name, key, None, newest["shape"], 0, UNKNOWN_LENGTH, batches=batches, is_open=False))
    return Position(stored["data"], passes, [])


UNKNOWN_LENGTH = 1 << 62


def decode_snapshot(stored: dict[str, Any]) -> Position:
    """The position that the agent has recorded for a snapshot of the folder. It counts batches up to the last step."""
    header = stored["record"]["header"]
    passes = [from_record(call) for call in stored["record"]["passes"]]
    for one, trained in zip(passes, stored["trained"]):
        one.batches = trained
    return Position(header["data"], passes, header["reported"])


def to_record(one: Pass) -> dict[str, Any]:
    record = {name: value for name, value in vars(one).items() if one.data or name not in ("data", "data_id")}
    del record["rest"]
    if one.rest != NO_REST:
        record["rest"] = one.rest._asdict()
    return record


def from_record(record: dict[str, Any]) -> Pass:
    """Leaves out what a later release may have added."""
    fields = {field.name: record[field.name] for field in dataclasses.fields(Pass) if field.name in record}
    rest = fields.get("rest")
    if rest:
        stretches = [Stretch(*one) for one in rest["stretches"]]
        fields["rest"] = Rest(rest["first_batch"], rest["next_epoch"], rest["origin"], stretches)
    return Pass(**fields)


def is_between_passes(stored: dict[str, Any]) -> bool:
    """Whether an encoded position has passes, and none of them is under way."""
    return bool(stored) and not any(call["is_open"] and call["batches"] < call["length"] for call in stored["calls"])
