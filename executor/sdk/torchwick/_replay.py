"""Matches the calls of a restarted script with the passes that its checkpoint has recorded."""

from __future__ import annotations

import math

from . import _world
from ._agent import client
from ._position import UNKNOWN_LENGTH, Pass, Position


def start_over(why: str) -> None:
    """After a restart this does not return: the agent stops the ranks, and the training starts from its beginning."""
    if _world.resumes():
        client.call("start_over", reason=why)
    _world.say(f"rows may be lost or repeated, since {why}")


class Replay:
    def __init__(self, position: Position, readings: list[str], least_loaded: int | None) -> None:
        # The metrics that the checkpoint has.
        self.readings = readings
        # For a snapshot of the folder, of which the script may load any file: the fewest bytes that can be its model.
        self.least_loaded = least_loaded
        self.uncalled = list(position.passes)
        # The passes that are in the model, in whole or in part.
        self.in_model = [one for one in position.passes if not position.is_read_again(one)]
        self.called: list[Pass] = []
        self.is_checked = self.has_new_work = False
        # The key of a pass that has come back empty, if nothing new has been read since.
        self.empty_pass = ""
        # The key of a lookup that has come back empty, because no step had been made before the checkpoint.
        self.empty_lookup = ""
        self.said: set[str] = set()
        self.missing = self.find_missing()

    def match(self, call: Pass) -> Pass:
        """Returns the recorded pass that the call repeats, set to where it goes on, or else the call."""
        same_key = [one for one in self.uncalled if one.key == call.key and one.resume == call.resume]
        recorded = next((one for one in same_key if one.loop in (None, call.loop)), None)
        if recorded is None:
            self.check_new(call, [one for one in same_key if one in self.in_model])
        else:
            self.uncalled.remove(recorded)
            self.resume(recorded, call)
        self.called.append(call)
        self.missing = self.find_missing()
        return recorded or call

    def check_new(self, call: Pass, passed_over: list[Pass]) -> None:
        """Checks a call that matches no recorded pass. A loop may begin at a later epoch, if it skips no open pass."""
        for one in passed_over:
            if len(one.loop or []) == len(call.loop or []) and (
                is_interrupted(one) or (one.loop or []) > (call.loop or [])
            ):
                start_over(f"the restarted script calls the pass {call.key} at another turn of its loop than before")
                return

    def resume(self, recorded: Pass, call: Pass) -> None:
        later = self.in_model[self.in_model.index(recorded) + 1 :] if recorded in self.in_model else []
        # The script has left this pass for a later one that trains.
        was_left = not recorded.is_open and any(one.per_step or one.key == recorded.key for one in later)
        if recorded not in self.in_model:
            recorded.rewind()
        elif recorded.batches == UNKNOWN_LENGTH:
            recorded.batches = call.length
        elif recorded.shape != call.shape:
            recorded.rest = recorded.schedule().rest_from(recorded.batches)
        recorded.shape = call.shape
        left = recorded.schedule().of_rest
        if not was_left and not left.is_possible() and recorded.batches < recorded.schedule().after_rest:
            why = f"the pass {call.key} had {left.rows} rows left, which make no equal batches on {left.world} ranks"
            start_over(why)
            recorded.rewind()
        length = recorded.schedule().length(call.epochs)
        # A pass that was left early stays as short as it was.
        recorded.length = min(recorded.batches, length) if was_left else length
        recorded.loop = call.loop
        recorded.epochs = call.epochs
        recorded.is_open = not was_left

    def find_missing(self) -> str:
        """Says what would be missing from the model if the script ended now, or is empty."""
        for one in self.uncalled:
            if one not in self.in_model:
                continue
            if is_interrupted(one):
                return f"the restarted script has ended without finishing the pass {one.key}"
            if any(call.key == one.key and one.loop in (None, call.loop) for call in self.called):
                return f"the restarted script has called the pass {one.key} fewer times than its checkpoint had"
        return ""

    def find_continued(self) -> str:
        """Names a pass whose rows the script's outputs may lack if it ended now, or is empty.

        The outputs are taken to come from the last pass, if that is a whole evaluation.
        """
        for one in self.in_model:
            # Another run's checkpoint may have the passes of another script.
            if not one.per_step and (one in self.called or _world.resumes()):
                return one.key
        last = next((one for one in reversed(self.called) if one.batches), None)
        if not self.in_model or (last and not last.per_step and last.is_finished()):
            return ""
        return self.in_model[-1].key

    def note_use(self, record: Pass, has_loaded: bool) -> None:
        """Called when the script asks a pass for its first batch."""
        if record not in self.in_model:
            # Repeating an evaluation that the checkpoint has is no new work. A pass that it does not have is.
            self.has_new_work = self.has_new_work or any(call is record for call in self.called)
            self.empty_pass = ""
            return
        self.is_checked = self.is_checked or (has_loaded and self.least_loaded is None)
        if not self.is_checked and _world.resumes() and _world.is_first():
            self.is_checked = True
            why = client.call("check_loaded", bytes=self.least_loaded or 0)
            if why:
                start_over(why)
        if not record.is_finished():
            self.note_new_work()
            return
        self.empty_pass = record.key
        if record.is_lookup():
            self.empty_lookup = record.key
        self.say_once(
            f"the pass {record.name} comes back empty, since the checkpoint has finished it; "
            "batches(..., resume=False) would read it again"
        )

    def note_step(self) -> None:
        lookup, self.empty_lookup = self.empty_lookup, ""
        if lookup:
            start_over(f"the script trains after the pass {lookup} came back empty")
        self.note_new_work()

    def note_new_work(self) -> None:
        self.has_new_work = True
        self.empty_pass = ""

    def filter_report(self, metrics: dict[str, float], reported_here: list[str]) -> dict[str, float]:
        """reported_here names what the script had reported at this point of its passes before the restart."""
        if self.has_new_work:
            return metrics
        repeated = [name for name in metrics if name in reported_here and name in self.readings]
        for name in repeated:
            self.say_once(f"the metric {name} keeps its value from before the restart")
        metrics = {name: value for name, value in metrics.items() if name not in repeated}
        for name, value in metrics.items():
            # An average over no batches comes out as 0 or NaN.
            looks_empty = value == 0 or not math.isfinite(value)
            if self.empty_pass and looks_empty and name not in reported_here and _world.resumes():
                start_over(f"the metric {name} is {value} after the pass {self.empty_pass} came back empty")
        return metrics

    def say_once(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            _world.say(text)


def is_interrupted(recorded: Pass) -> bool:
    return recorded.is_open and not recorded.is_finished()
