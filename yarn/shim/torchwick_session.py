"""Attaches the shim to a user's own Spark session, and leaves that as it was.

torchwick.spark loads this file, and has it answer the requests of `torchwick session`. yarn/session.go defines them.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torchwick_files

# The task must not refer to the module itself, which the executors do not have.
from shim import BINARY, BUNDLE, PLAN, POLL_SECONDS, Application, Driver, find_binary, run_agent

# How long the agents get to end by themselves, before their tasks are cancelled.
AGENT_EXIT_SECONDS = 3
HADOOP_VARIABLES = ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "HADOOP_HOME")
# In cluster mode, Spark puts the gateway's Hadoop configuration here in the container's folder.
SHIPPED_CONFIGURATION = "__spark_conf__/__hadoop_conf__"


def run_shipped_agent(executor: int, credentials: dict[str, str], files: Any) -> list[None]:
    """The task. Its files come as a broadcast, since those of addFile would stay in the session for good."""
    from pyspark import SparkFiles

    scratch = os.path.abspath(SparkFiles.getRootDirectory())
    # The ranks get this worker's Python, and the modules that the user has added with addPyFile.
    added = [path for path in map(os.path.abspath, sys.path) if path.startswith(scratch)]
    env = dict(os.environ)
    env["PATH"] = os.pathsep.join([os.path.dirname(os.path.abspath(sys.executable)), env.get("PATH", os.defpath)])
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [*added, env.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory(prefix="torchwick-", dir=scratch) as folder:
        for name, content in files.value.items():
            Path(folder, name).write_bytes(content)
        os.chmod(os.path.join(folder, BINARY), 0o700)
        return run_agent(executor, credentials, folder, env)


class SessionApplication(Application):
    """Each agent is a Spark job of its own, which is started again when it fails.

    In one job for all, the session's spark.task.maxFailures would end them all together.
    """

    def __init__(self, spark: Any, stage: str, task_cpus: int, send_event: Callable[..., None]) -> None:
        plan = json.loads(Path(stage, PLAN).read_bytes())
        super().__init__(spark.sparkContext, plan["executors"], send_event, deferred=False)
        self.spark = spark
        self.description = f"torchwick {plan['name']} {plan['run']}"
        self.group = f"torchwick-{plan['run']}"
        # The job groups of the queries that are under way.
        self.queries: set[str] = set()
        self.profile = self.task_profile(task_cpus, plan["work"])
        self.files = self.context.broadcast({name: Path(stage, name).read_bytes() for name in (BINARY, BUNDLE)})
        self.is_over = threading.Event()
        self.agents: list[threading.Thread] = []

    def task_profile(self, cpus: int, work: dict[str, Any]) -> Any:
        """Is None if the session's own tasks are large enough."""
        from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

        has_devices = work.get("devices") and not self.scala.isLocal()
        if cpus <= int(self.context.getConf().get("spark.task.cpus", "1")) and not has_devices:
            return None
        requests = TaskResourceRequests().cpus(cpus)
        if has_devices:
            requests.resource(work["device"], work["devices"])
        try:
            profile = ResourceProfileBuilder().require(requests).build
            # This is where Spark refuses a profile that it does not support.
            self.scala.resourceProfileManager().addResourceProfile(profile._java_resource_profile)
        except Exception as error:
            raise RuntimeError(
                f"this session cannot give a task {cpus} cores, or its devices: start it with spark.task.cpus={cpus}, "
                f"or pass own_application=True ({first_line(error)})"
            ) from error
        return profile

    def sql_session(self) -> Any:
        return self.spark

    def query(self, sql: str, target: str) -> None:
        self.queries.add(target)
        super().query(sql, target)
        self.queries.remove(target)

    def launch(self, credentials: dict[str, str]) -> None:
        for executor in range(self.executors):
            thread = threading.Thread(target=self.keep_running, args=(executor, credentials), daemon=True)
            thread.start()
            self.agents.append(thread)

    def keep_running(self, executor: int, credentials: dict[str, str]) -> None:
        files = self.files
        while self.is_alive():
            try:
                self.context.setJobGroup(self.group, f"{self.description}, executor {executor}")
                numbers = self.context.parallelize([executor], 1)
                task = numbers.flatMap(lambda number: run_shipped_agent(number, credentials, files))
                (task.withResources(self.profile) if self.profile else task).collect()
                return
            except Exception as error:
                self.send_event(task_failed=str(error))
                self.is_over.wait(POLL_SECONDS)

    def is_alive(self) -> bool:
        return not self.is_over.is_set() and super().is_alive()

    def close(self) -> None:
        """Returns once the session has no job of this run's left."""
        self.is_over.set()
        deadline = time.monotonic() + AGENT_EXIT_SECONDS
        for thread in self.agents:
            thread.join(max(0, deadline - time.monotonic()))
        # The session may have been stopped.
        with contextlib.suppress(Exception):
            for group in [*self.queries]:
                self.context.cancelJobGroup(group)
            deadline = time.monotonic() + AGENT_EXIT_SECONDS
            for thread in self.agents:
                # A thread may submit its job just after a cancellation.
                while thread.is_alive() and time.monotonic() < deadline:
                    self.context.cancelJobGroup(self.group)
                    thread.join(POLL_SECONDS)
            self.files.destroy()


def send(connection: Any, message: dict[str, Any]) -> None:
    # If the command has ended, reading from it shows that.
    with contextlib.suppress(OSError, ValueError):
        connection.write(json.dumps(message).encode() + b"\n")
        connection.flush()


def first_line(error: BaseException) -> str:
    """Py4J's own first line only says that there was an error."""
    return str(error).split("\n: ", 1)[-1].strip().split("\n")[0]


class Session:
    """Does what `torchwick session` asks for. Under Spark Connect it can only write DataFrames."""

    def __init__(self, spark: Any, has_jvm: bool, frames: dict[str, Any], folder: str) -> None:
        self.spark = spark
        self.has_jvm = has_jvm
        self.frames = frames
        self.files_socket = os.path.join(folder, "socket")
        self.stop_serving: Callable[[], None] = lambda: None
        # This stops the request that is under way.
        self.stop: Callable[[], object] = lambda: None
        # The error of a request, for the user to see with its own traceback.
        self.error: Exception | None = None

    def describe(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Starts to serve Hadoop's client. Returns the session's Spark, and the variables that its scripts have set."""
        context = self.spark.sparkContext
        java = context._jvm.java.lang
        configuration = context._jsc.hadoopConfiguration()
        self.stop_serving = torchwick_files.serve(self.files_socket, context._gateway, configuration)
        running = {
            "conf": dict(context.getConf().getAll()),
            "user": context.sparkUser(),
            "files": self.files_socket,
            "cpus": java.Runtime.getRuntime().availableProcessors(),
        }
        variables = {name: java.System.getenv(name) for name in HADOOP_VARIABLES}
        if os.path.isdir(SHIPPED_CONFIGURATION):
            variables["HADOOP_CONF_DIR"] = os.path.abspath(SHIPPED_CONFIGURATION)
        return running, {name: value for name, value in variables.items() if value}

    def converse(self, connection: Any, hello: dict[str, Any]) -> Any:
        """Returns the command's answer, or None if it has ended without one."""
        workers: list[threading.Thread] = []
        try:
            send(connection, hello)
            for line in connection:
                request = json.loads(line)
                if "answer" in request:
                    return request["answer"]
                if "stop" in request:
                    self.stop_all(workers)
                else:
                    workers.append(threading.Thread(target=self.reply, args=(request, connection), daemon=True))
                    workers[-1].start()
            return None
        finally:
            self.stop_serving()
            self.stop_all(workers)

    def stop_all(self, workers: list[threading.Thread]) -> None:
        """It asks again and again, since a request that has only just begun has nothing to stop yet."""
        deadline = time.monotonic() + 3 * AGENT_EXIT_SECONDS
        for worker in workers:
            while worker.is_alive() and time.monotonic() < deadline:
                self.stop()
                worker.join(POLL_SECONDS)

    def reply(self, request: dict[str, Any], connection: Any) -> None:
        reply = {}
        try:
            if "write" in request:
                self.write(self.frames[request["write"]], request["target"])
            else:
                self.attach(request["attach"], request["task_cpus"], request["silence_limit"])
        except Exception as error:
            self.error = error
            reply["error"] = first_line(error) or type(error).__name__
        send(connection, reply)

    def write(self, frame: Any, target: str) -> None:
        """The job group and the tag belong to this thread, so the user's other jobs are not touched."""
        label = f"torchwick-{uuid.uuid4()}"
        if self.has_jvm:
            context = self.spark.sparkContext
            context.setJobGroup(label, "the rows to train on", interruptOnCancel=True)
            self.stop = lambda: context.cancelJobGroup(label)
        else:
            self.spark.addTag(label)
            self.stop = lambda: self.spark.interruptTag(label)
        frame.write.parquet(target)

    def attach(self, stage: str, task_cpus: int, silence_limit: float) -> None:
        # In a session of its own, the driver does not get the signal with which a notebook interrupts its kernel.
        driver = Driver(find_binary(stage, stage), os.path.join(stage, PLAN), own_session=True)
        self.stop = lambda: driver.requests.put(None)
        with contextlib.ExitStack() as stack:
            stack.callback(driver.close)
            application = SessionApplication(self.spark, stage, task_cpus, driver.send_event)
            stack.callback(application.close)
            if driver.serve(application, silence_limit, files=self.files_socket, args=[]) is None:
                driver.stop()
                raise RuntimeError("torchwick's driver, or the session, has ended or frozen without a result")
