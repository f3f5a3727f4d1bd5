"""Accounts for the rows: after any restart, the final model has seen each row once for each epoch.

The tracker lists this process's passes. A save stores it, and after a restart the script's calls are matched with
the stored ones. Where the position is not known the save says so, and no restart goes on from it. Where a restarted
script turns out to do something else than it did before, the training starts again.
"""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

from . import _position, _rows, _state, _world
from ._agent import client
from ._counts import ROWS, TRAINED, Counts
from ._position import Pass, Position
from ._reading import Reading
from ._replay import Replay, start_over
from ._schedule import dealt


class Tracker:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.position = Position("", [], [])
        self.counts = Counts()
        self.replay: Replay | None = None
        self.has_started = self.has_loaded = self.has_saved = self.has_stepped = self.has_begun = False
        # The passes that are being read, or have ended since the last step.
        self.readings: list[Reading] = []
        # The optimizers that have made the present step.
        self.round: set[int] = set()
        self.model_bytes = 0
        # The passes that the script has asked for a batch, and not just for their length.
        self.used: set[Pass] = set()
        # The last pass that has come to its end, unless another has begun since.
        self.ended: Reading | None = None
        self.reported = self.position.reported
        # Why the position can no longer be known, and the first error that a pass has raised.
        self.why_unknown = self.error = self.conflict = ""
        self.error_is_final = False

    def start(self) -> None:
        """After a restart, takes the position from the checkpoint. It is valid only if the script loads that too."""
        if self.has_started:
            return
        self.has_started = True
        self.position = self.position._replace(data=_rows.position_id())
        if not _world.has_agent() or _world.loader_worker():
            return
        start = client.call("start")
        folder = start["checkpoint"]["folder"]
        snapshot = start["checkpoint"]["position"]
        if snapshot and _world.resumes():
            self.model_bytes = snapshot["record"]["header"]["model_bytes"]
            # The least that a rank must load: a model may be saved in a narrower type, and be split among the ranks.
            self.adopt(_position.decode_snapshot(snapshot), start["readings"], self.model_bytes // (8 * _world.size()))
        elif snapshot and snapshot["record"]["header"]["data"] == self.position.data and not _rows.is_chained():
            say_passes_start_over("only a restart goes on from the position of a save into {checkpoint_dir}")
        elif _world.resumes() and (start["checkpoint"]["kind"] or not _rows.is_chained()):
            # A window's snapshot of the folder is left out here: any _sdk.json in it is still the previous window's.
            stored = _state.read_notes(_state.own_folder(Path(folder))).get("positions")
            if stored:
                self.adopt(_position.decode(stored), start["readings"])

    def start_if_resumed(self) -> None:
        if _world.resumes() and _rows.is_given():
            self.start()

    def note_load(self, found: _state.Found, notes: _state.Notes) -> None:
        """Called when the script has loaded a checkpoint. Another run's position applies too, for the same rows."""
        with self.lock:
            is_first = not self.has_loaded and not self.has_saved
            self.has_loaded = True
            self.start_if_resumed()
            stored = notes.get("positions")
            unknown = found.position_unknown or notes.get("position_unknown")
            if not is_first or not (stored or unknown) or _world.resumes() or not _rows.is_given():
                return
            self.start()
            # A window's parent may have been trained on the same rows.
            if _rows.is_chained() or (stored and stored["data"] != self.position.data):
                return
            if found.is_finished:
                _world.say(f"the run that made {found.folder} had finished, so this one reads all rows again")
            elif unknown or self.position.passes:
                say_passes_start_over(unknown or "the script has used batches() before load()")
            elif stored:
                self.adopt(_position.decode(stored), [])

    def adopt(self, position: Position, readings: list[str], least_loaded: int | None = None) -> None:
        # Another run may have had other rows in some datasets. Its passes over those say nothing about these.
        ids = {name: one.id for name, one in _rows.shards().items()}
        passes = [one for one in position.passes if not one.data or one.data_id == ids.get(one.data)]
        position = position._replace(passes=passes)
        if position.data != self.position.data or not position.passes:
            return
        self.position = position
        self.reported = position.reported
        self.replay = Replay(position, readings, least_loaded)
        self.counts.grow(len(position.passes))
        for index, recorded in enumerate(position.passes):
            self.count_rows(index)
            self.counts.set(index, TRAINED, 0 if position.is_read_again(recorded) else recorded.batches)
            self.mark_changed(index)
        self.send()

    def begin(self, call: Pass) -> Reading:
        """Returns the pass that a call goes on with. That is the call itself, unless the checkpoint has it."""
        with self.lock:
            self.start()
            record = self.replay.match(call) if self.replay else call
            if record is call:
                self.position.passes.append(call)
                self.counts.grow(len(self.position.passes))
                call.scores = self.has_stepped or any(one.per_step for one in self.position.passes)
            reading = Reading(record, self.position.passes.index(record))
            self.count_rows(reading.index)
            self.counts.set(reading.index, TRAINED, record.batches)
            self.mark_changed(reading.index)
            self.send()
            return reading

    def note_first_use(self, reading: Reading) -> None:
        """Called when the script asks a pass for its first batch."""
        import torch

        with self.lock:
            record = reading.record
            self.used.add(record)
            if self.replay:
                self.replay.note_use(record, self.has_loaded)
            if record.is_finished():
                return
            record.scores = record.scores or not torch.is_grad_enabled()
            self.ended = None
            self.mark_changed(reading.index)
            if record.resume:
                self.readings.append(reading)
                self.has_begun = True
                watch_steps()
            self.send()

    def note_end(self, reading: Reading) -> None:
        """Called when a pass has no more batches."""
        with self.lock:
            reading.is_exhausted = True
            reading.record.is_open = False
            self.ended = reading
            self.reported = reading.record.reported
            if reading.has_skipped_the_rest():
                start_over(f"the script passes over batches of {reading.record.key} that it has not trained on")
            if not self.error_is_final and reading.handed:
                self.error = self.conflict = ""
            self.mark_changed(reading.index)
            self.send()

    def note_error(self, error: Exception, reading: Reading | None) -> None:
        """Records an error of a pass, which fails the run even if the script catches it.

        Outside `hourly`, an error before the first batch is forgiven if the script then reads another pass to its end.
        """
        with self.lock:
            self.error = self.error or str(error) or type(error).__name__
            if isinstance(error, _rows.ConflictError):
                self.conflict = str(error)
            if _rows.is_chained() or (reading and reading.handed):
                self.error_is_final = True
                self.why_unknown = self.why_unknown or f"torchwick.batches had raised: {self.error}"
            self.send()

    def note_step(self, optimizer: Any) -> None:
        with self.lock:
            training = [one for one in self.readings if one.unused and (one.record.per_step or not one.has_ended())]
            if not training and id(optimizer) not in self.round and self.round:
                self.round.add(id(optimizer))
                return
            if not self.has_stepped:
                self.model_bytes = parameter_bytes(optimizer)
            self.round = {id(optimizer)}
            self.has_stepped = True
            self.ended = None
            if self.replay:
                self.replay.note_step()
            for reading in training:
                self.count_step(reading)
            for reading in self.readings:
                if not training and (reading.unused > 1 if reading.has_ended() else reading.last_gap > 1):
                    reading.mark_unknown("is read ahead of the training")
            self.retire_ended()
            self.send()

    def count_step(self, reading: Reading) -> None:
        per_step = reading.record.per_step
        if not reading.note_step():
            start_over(f"the script passes over batches of {reading.record.key} that it has not trained on")
        self.counts.set(reading.index, TRAINED, reading.record.batches)
        if reading.record.per_step != per_step:
            self.mark_changed(reading.index)

    def retire_ended(self) -> None:
        for reading in self.readings:
            if reading.has_ended():
                self.why_unknown = self.why_unknown or (
                    reading.why_unknown if reading.record.per_step or reading.unused else ""
                )
                reading.record.is_open = False
                self.mark_changed(reading.index)
        self.readings = [reading for reading in self.readings if not reading.has_ended()]

    def filter_report(self, metrics: dict[str, float]) -> dict[str, float]:
        """Leaves out what a restarted script reports again without having the rows or the model that it had then."""
        with self.lock:
            self.start_if_resumed()
            if self.replay:
                metrics = self.replay.filter_report(metrics, self.reported)
            if self.position.passes and self.ended is None:
                return metrics
            new = [name for name in metrics if name not in self.reported]
            if new:
                self.reported += new
                if self.ended:
                    self.ended.record.scores = True
                    self.mark_changed(self.ended.index)
                    self.send()
            return metrics

    def describe(self) -> tuple[dict[str, Any], str]:
        """Returns the position for a save, and why it is not known if it is not."""
        with self.lock:
            self.start_if_resumed()
            self.has_saved = True
            unknown = ""
            for reading in self.readings:
                if reading.is_abandoned and reading.record.is_open:
                    # The loop has left with a batch that it had taken and not used.
                    reading.record.batches -= reading.unused if reading.steps else 0
                    reading.record.is_open = False
                    reading.unused = 0 if reading.steps else reading.unused
                unknown = (
                    unknown or reading.why_unknown_at_save(self.has_stepped) or self.why_unknown_in_next_epoch(reading)
                )
            if not self.has_stepped:
                self.retire_ended()
            return _position.encode(self.position), self.why_unknown or unknown

    def why_unknown_in_next_epoch(self, reading: Reading) -> str:
        record = reading.record
        if record.per_step or reading.has_ended() or not reading.unused:
            return ""
        if any(other.per_step and other.name == record.name for other in self.position.passes):
            return f"the pass {record.key} had given a batch that no step had used; save after the step"
        return ""

    def count_rows(self, index: int) -> None:
        """The agent adds the ranks' counts up, so each takes a share of what ranks of any number have had before."""
        record = self.position.passes[index]
        schedule = record.schedule()
        consumed = schedule.all_before(min(record.batches, schedule.length(record.epochs)))
        self.counts.set(index, ROWS, dealt(consumed, _world.size(), _world.rank()))

    def mark_changed(self, index: int) -> None:
        record = self.position.passes[index]
        offered = _rows.shard(record.data).total_rows * record.epochs if record.batches or record in self.used else 0
        self.counts.changed[index] = {"name": record.name, "data": record.data, "offered": offered}

    def send(self) -> None:
        for index, changed in self.counts.changed.items():
            changed["record"] = _position.to_record(self.position.passes[index])
        reasons = (reading.why_unknown_at_step() for reading in self.readings)
        header = {"data": self.position.data, "reported": [*self.position.reported], "model_bytes": self.model_bytes}
        self.counts.send(
            {
                "header": header,
                "begun": self.has_begun,
                "unknown": self.why_unknown or next(filter(None, reasons), ""),
                "missing": self.replay.missing if self.replay else "",
                "continued": self.replay.find_continued() if self.replay else "",
                "empty_pass": self.replay.empty_pass if self.replay else "",
                "error": self.error,
                "conflict": self.conflict,
            }
        )


def say_passes_start_over(why: str) -> None:
    _world.say(f"the passes start over, with a model that may have seen some of these rows: {why}")


def parameter_bytes(optimizer: Any) -> int:
    """The size of an optimizer's plain parameters. Subclasses that wrap other tensors may have no size."""
    import torch

    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return sum(p.numel() * p.element_size() for p in parameters if type(p) is torch.nn.Parameter)


current = Tracker()
watches_steps = False


def tracker() -> Tracker:
    """A forked process has a tracker of its own."""
    global current
    if current.pid != os.getpid():
        current = Tracker()
    return current


def watch_steps() -> None:
    global watches_steps
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def after_step(optimizer: Any, *_: object) -> None:
        tracker().note_step(optimizer)

    if not watches_steps:
        watches_steps = True
        # torch.compile of an optimizer's step must not trace the hook.
        register_optimizer_step_post_hook(torch._disable_dynamo(after_step))  # type: ignore[attr-defined]
