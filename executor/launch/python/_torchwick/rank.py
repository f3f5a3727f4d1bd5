"""Runs the user's script as `python train.py` would, and tells the agent what it raised."""

from __future__ import annotations

import builtins
import contextlib
import faulthandler
import importlib.machinery
import os
import runpy
import signal
import sys
import traceback
import types
from typing import NamedTuple

from . import hooks, link

# On standard error, all that follows this line comes from a rank that is going down.
CRASH_MARK = b"\r\0torchwick: crash\n"
MAX_TRACEBACK = 16_000
MAX_SUMMARY = 1_000

# Freeing this program's own main module would clear the globals that it runs in.
boot_module = sys.modules["__main__"]


class Program(NamedTuple):
    script: str
    module: str
    preload: list[str]
    optional: list[str]
    own: list[str]
    late_variables: list[str]
    needs_torch: bool
    no_fast_reduce: str

    def take_over_interpreter(self) -> None:
        """Comes before any import of torch, so that those see what they would see under the script."""
        main = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        sys.modules["__main__"] = main
        sys.argv = [self.script or "-m"]
        if hasattr(sys, "orig_argv"):
            sys.orig_argv = [sys.orig_argv[0], "-u", *([self.script] if self.script else ["-m", self.module])]
        sys.path[0] = os.path.dirname(os.path.realpath(self.script)) if self.script else os.getcwd()

    def execute(self) -> None:
        if self.module:
            runpy._run_module_as_main(self.module)  # type: ignore[attr-defined]  # What `python -m` calls.
            return
        # Not runpy.run_path: it drops the script's globals on return, and freeing DDP then can deadlock Gloo.
        path = os.path.abspath(self.script)
        scope = vars(sys.modules["__main__"])
        scope.update(__file__=path, __cached__=None, __loader__=importlib.machinery.SourceFileLoader("__main__", path))
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, scope)


class Spec(NamedTuple):
    env: dict[str, str]
    args: list[str]
    cpus: list[int]
    files: dict[str, int]
    slot: int


def run(program: Program, spec: Spec) -> None:
    files = spec.files
    for fd in files.values():
        os.set_inheritable(fd, False)
    os.dup2(files["stdout"], 1)
    os.close(files["stdout"])
    os.dup2(files["stderr"], 2)
    python_path = os.environ["PYTHONPATH"]
    if spec.env.get("PYTHONPATH", python_path) != python_path:
        # It names an input, which was not there yet when this interpreter started.
        sys.path[1:1] = spec.env["PYTHONPATH"].split(os.pathsep)
    os.environ.update(spec.env)
    if "pmi" in files:
        os.environ["PMI_FD"] = str(files["pmi"])
    if spec.cpus:
        os.sched_setaffinity(0, spec.cpus)
    sys.argv += spec.args
    getattr(sys, "orig_argv", []).extend(spec.args)
    # faulthandler dumps stacks without the GIL. SIGURG is ignored by default, so one that comes earlier does no harm.
    faulthandler.register(signal.SIGURG, files["stacks"])
    faulthandler.enable(2, all_threads=False)
    agent = link.Link(files["link"])
    hooks.install(agent, files, spec.slot, program.no_fast_reduce)
    try:
        program.execute()
    except SystemExit:
        raise
    except BaseException:
        report_when_printed(agent, files["stderr"])
        raise


def report_when_printed(agent: link.Link, stderr: int) -> None:
    """Leaves the exception to the interpreter, which knows how to exit for each kind."""
    scripts_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, frames: types.TracebackType | None) -> None:
        own_folder = os.path.dirname(os.path.dirname(__file__)) + os.sep
        while frames and frames.tb_frame.f_code.co_filename.startswith(own_folder):
            frames = frames.tb_next
        if agent.in_rank():
            with contextlib.suppress(OSError):
                os.write(stderr, CRASH_MARK)
        try:
            scripts_hook(kind, error.with_traceback(frames), frames)
        finally:
            if agent.in_rank():
                agent.tell(exception=describe(error))

    sys.excepthook = hook


def describe(error: BaseException) -> dict[str, str]:
    kind = type(error)
    text = "".join(traceback.format_exception(kind, error, error.__traceback__))
    if len(text) > MAX_TRACEBACK:
        text = f"{text[: MAX_TRACEBACK // 2]}\n  [...]\n{text[-MAX_TRACEBACK // 2 :]}"
    summary = next(line for line in traceback.format_exception_only(kind, error) if not line.startswith(" "))
    frames = traceback.extract_tb(error.__traceback__)
    origin = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return {"summary": summary.strip()[:MAX_SUMMARY], "traceback": text, "origin": f"{kind.__name__} {origin}"}
