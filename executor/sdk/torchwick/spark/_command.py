"""Runs `torchwick session`, which makes every decision, and lends it the user's Spark session."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ._errors import Error, UsageError

SHIM_MODULES = ("shim", "torchwick_files", "torchwick_session")
EXIT_USAGE = 2
importing = threading.Lock()


def find_binary() -> str:
    """Prefers the one that was installed with this package, whose folder need not be on PATH."""
    candidates = [Path(__file__).parents[2] / "bin" / "torchwick"]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("torchwick") or []
        candidates += [Path(file.locate()) for file in files if file.parts[-2:] == ("bin", "torchwick")]
    found = next((str(path) for path in candidates if path.is_file()), None) or shutil.which("torchwick")
    if not found:
        raise UsageError("there is no torchwick command: install the wheel for this platform, or put it on PATH")
    return found


def has_jvm(spark: Any) -> bool:
    """Is false under Spark Connect."""
    return not type(spark).__module__.startswith("pyspark.sql.connect")


def session_of(frame: Any = None) -> Any:
    """The DataFrame's session, or else the active one, or None."""
    from pyspark.sql import SparkSession

    if frame is None:
        return SparkSession.getActiveSession() or SparkSession._instantiatedSession
    # Before Spark 3.3 a DataFrame has only the second.
    return frame.sparkSession if hasattr(type(frame), "sparkSession") else frame.sql_ctx.sparkSession


def flatten(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Turns keywords into the pairs that --set takes."""
    for name, value in keys.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        elif isinstance(value, (list, tuple)):
            yield f"{prefix}{name}", json.dumps([spell(item) for item in value], ensure_ascii=False)
        elif value is not None:
            yield f"{prefix}{name}", spell(value)


def spell(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def load_shim(binary: str, folder: str) -> Any:
    """Imports the binary's own shim. Its modules are forgotten again, so that Spark sends their functions whole."""
    subprocess.run([binary, "session", "shim", folder], check=True)
    with importing:
        hidden = {name: sys.modules.pop(name) for name in SHIM_MODULES if name in sys.modules}
        sys.path.insert(0, folder)
        try:
            return importlib.import_module("torchwick_session")
        finally:
            sys.path.remove(folder)
            for name in SHIM_MODULES:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)


def environment(variables: dict[str, str]) -> dict[str, str]:
    env = {**os.environ, **variables}
    if "SPARK_HOME" not in env and not shutil.which("spark-submit"):
        import pyspark

        env["SPARK_HOME"] = os.path.dirname(pyspark.__file__)
    return env


@contextlib.contextmanager
def passing_interrupts(child: subprocess.Popen[str]) -> Iterator[None]:
    """Has an interrupt stop the command in good order, and raises it afterwards.

    PySpark's own handler would cancel every job of the session.
    """
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    interrupts = []

    def pass_on(number: int, _: object) -> None:
        interrupts.append(number)
        child.terminate()

    previous = signal.signal(signal.SIGINT, pass_on)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupts:
        raise KeyboardInterrupt


def ask(action: str, hello: dict[str, Any], spark: Any, attach: bool, frames: dict[str, Any]) -> dict[str, Any]:
    """Returns the command's answer. What it prints meanwhile goes to sys.stdout, and so into a notebook's cell."""
    binary = find_binary()
    with tempfile.TemporaryDirectory(prefix="torchwick-session-") as folder:
        session = load_shim(binary, os.path.join(folder, "shim")).Session(spark, has_jvm(spark), frames, folder)
        running, variables = session.describe() if attach else (None, {})
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rwb") as connection:
            with theirs:
                child = subprocess.Popen(
                    [binary, "session", action],
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env=environment(variables),
                    encoding="utf-8",
                    errors="replace",
                    start_new_session=True,
                )
            answers: list[Any] = []
            greeting = {**hello, "running": running, "frames": list(frames)}
            talk = threading.Thread(target=lambda: answers.append(session.converse(connection, greeting)), daemon=True)
            with passing_interrupts(child):
                talk.start()
                try:
                    relay(child)
                finally:
                    child.terminate()
                    child.wait()
                    talk.join()
    answer: dict[str, Any] | None = answers[0] if answers else None
    if answer is None:
        raise Error(f"the torchwick command has ended without a result, with status {child.returncode}")
    if "error" in answer:
        raise (UsageError if answer["exit_code"] == EXIT_USAGE else Error)(answer["error"], answer["exit_code"])
    return {**answer, "cause": session.error}


def relay(child: subprocess.Popen[str]) -> None:
    assert child.stdout
    with child.stdout as lines:
        for line in lines:
            print(line, end="", flush=True)
