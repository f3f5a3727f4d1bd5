"""Imports torch once, and forks a rank for each request of the agent. In the role "rank" it becomes one itself."""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import json
import os
import select
import signal
import socket
import sys
import traceback
import warnings
from typing import Any

from . import freshness, packages, rank, teardown, versions

CONTROL_FD = 3
MAX_MESSAGE = 1 << 16
# The most that Linux passes in one message.
MAX_FDS = 253
PR_SET_PDEATHSIG = 1


def main() -> None:
    role, program_file = sys.argv[1:3]
    with open(program_file, encoding="utf-8") as file:
        program = rank.Program(**json.load(file))
    program.take_over_interpreter()
    with socket.socket(fileno=CONTROL_FD) as control:
        control.set_inheritable(False)
        spec = receive(control) if role == "rank" else preload_and_serve(control, program)
    rank.run(program, spec)


def send(control: socket.socket, **message: Any) -> None:
    control.send(json.dumps(message).encode())


def receive(control: socket.socket) -> rank.Spec:
    data, fds, _, _ = socket.recv_fds(control, MAX_MESSAGE, MAX_FDS)
    if not data:
        os._exit(0)  # The agent is gone, or has no use for a preloader.
    message = json.loads(data)
    with open(message["call"], encoding="utf-8") as file:
        call = json.load(file)
    return rank.Spec(call["env"], call["args"], call["cpus"] or [], dict(zip(message["files"], fds)), message["slot"])


def preload_and_serve(control: socket.socket, program: rank.Program) -> rank.Spec:
    """Returns only in a forked rank."""
    has_torch = importlib.util.find_spec("torch") is not None
    if program.needs_torch and not has_torch:
        send(control, no_torch=True)
        os._exit(0)
    # Importing torch makes little garbage, and looking for it again and again is slow.
    gc.disable()
    import_all(control, program.preload if has_torch else [])
    for name in program.optional:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()
    teardown.skip_native_destructors()
    stale = import_own(control, program)
    send(control, versions=versions.find(), packages=packages.installed(), unsafe=why_fork_is_unsafe() or stale)
    # The collector would otherwise touch, and so copy, every page of these objects in each rank.
    gc.freeze()
    return serve(control)


def import_all(control: socket.socket, names: list[str]) -> None:
    for name in names:
        try:
            importlib.import_module(name)
        except BaseException:
            report_import_error(control, name)


def import_own(control: socket.socket, program: rank.Program) -> str:
    """Says why a rank must import one of python.preload's modules by itself, or is empty."""
    for name in program.own:
        with freshness.watching(program.late_variables) as findings:
            try:
                importlib.import_module(name)
            except BaseException:
                # An import that fails after reading what only a rank has, such as RANK, may well succeed in the rank.
                if not findings:
                    report_import_error(control, name)
        if findings:
            return f"importing {name} {findings[0]}"
    return ""


def report_import_error(control: socket.socket, name: str) -> None:
    send(control, failed=name, traceback=traceback.format_exc()[-8000:])
    os._exit(0)


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def why_fork_is_unsafe() -> str:
    torch = sys.modules.get("torch")
    for device in ("cuda", "xpu", "npu"):
        backend = vars(torch).get(device) if torch else None
        if backend is not None and getattr(backend, "is_initialized", bool)():
            return f"an import has initialised {device}"
    if "mpi4py.MPI" in sys.modules:
        return "an import has initialised MPI"
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{fd}").startswith(("/dev/nvidia", "/dev/davinci", "/dev/kfd")):
                return "an import has opened a device"
    # Thread pools that are safe to fork, such as OpenBLAS's, shut down at a fork. So threads are counted after one.
    child = fork()
    if child == 0:
        os._exit(0)
    os.waitpid(child, 0)
    threads = len(os.listdir("/proc/self/task")) - 1
    return f"an import has started {threads} thread(s)" if threads else ""


def serve(control: socket.socket) -> rank.Spec:
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    preloader = os.getpid()
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    former_wake = signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    former_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        readable, _, _ = select.select([control.fileno(), woken], [], [])
        if woken in readable:
            os.read(woken, 4096)
            report_exits(control)
        if control.fileno() not in readable:
            continue
        spec = receive(control)
        child = fork()
        if child == 0:
            break
        for fd in spec.files.values():
            os.close(fd)
        send(control, started=child)

    os.setsid()
    prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != preloader:
        os._exit(1)
    signal.signal(signal.SIGCHLD, former_handler)
    signal.set_wakeup_fd(former_wake)
    os.close(woken)
    os.close(wake)
    reseed()
    return spec


def report_exits(control: socket.socket) -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            send(control, ended=pid, status=status)


def reseed() -> None:
    """Gives the rank the unseeded generators of a new process. Python's own reseeds itself."""
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random:
        numpy_random.seed()
    torch = sys.modules.get("torch")
    if torch:
        torch.default_generator.seed()
