"""The PySpark program of every run. It makes no decisions of its own.

It starts torchwick's driver beside Spark's, runs one long task for each executor's agent, does
what the driver asks of the JVM, and tells the driver what Spark sees. messages.go defines the
lines of JSON that the two exchange.

All but main is a library that works on any SparkContext. torchwick_session.py attaches it to a user's own.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from pyspark import SparkContext

BINARY = "torchwick-bin"
BUNDLE = "torchwick-code.tar.gz"
PLAN = "torchwick-plan.json"
GATEWAY_BINARY = "torchwick-gateway"
EXIT_CLUSTER = 3
EXIT_KILLED = 143
JOB_GROUP = "torchwick-agents"
POLL_SECONDS = 0.5
REQUEST_SECONDS = 5
MAX_TASK_ERRORS = 5
NO_REASON = "no reason given"
SUBSTITUTE = "spark.sql.variable.substitute"


def relay_stderr(lines: Iterable[bytes], error_lines: list[bytes]) -> None:
    """Copies an agent's standard error to the executor's log, and keeps its first error message.

    Lines of Go's log/slog are diagnostics, and never the reason for which the agent has ended.
    """
    for line in lines:
        if not error_lines and not line.startswith(b"time="):
            error_lines.append(line)
        # The pipe must be read to its end, even if the log cannot be written.
        with contextlib.suppress(OSError):
            sys.stderr.buffer.write(line)
            sys.stderr.buffer.flush()


def run_agent(
    executor: int, credentials: dict[str, str], folder: str = "", env: dict[str, str] | None = None
) -> list[None]:
    """Runs one agent, as a Spark task. Its program and the code are in the folder, or else among Spark's files.

    The credentials are secret, so they go through the agent's standard input and not its arguments.
    That pipe then stays open as a lifeline: when it closes, the agent stops.
    """
    from pyspark import SparkFiles, TaskContext

    context = TaskContext.get()
    assert context is not None
    binary, bundle = (os.path.join(folder, name) if folder else SparkFiles.get(name) for name in (BINARY, BUNDLE))
    task = {
        "executor": executor,
        "incarnation": context.taskAttemptId(),
        "credentials": credentials,
        "devices": {name: resource.addresses for name, resource in context.resources().items()},
        "bundle": bundle,
        "scratch": os.path.abspath(SparkFiles.getRootDirectory()),
    }
    # In its own session, the agent survives a signal to the container's process group, and can clean up.
    agent = subprocess.Popen(
        [binary, "agent"],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    assert agent.stdin and agent.stderr
    error_lines: list[bytes] = []
    reader = threading.Thread(target=relay_stderr, args=(agent.stderr, error_lines), daemon=True)
    reader.start()
    with agent.stdin as lifeline:
        lifeline.write(json.dumps(task).encode() + b"\n")
        lifeline.flush()
        parent = os.getppid()
        while reader.is_alive() and os.getppid() == parent:
            reader.join(POLL_SECONDS)
    if agent.wait() != 0:
        # Spark retries a failed task at once. The pause keeps it off an executor that is about to be replaced.
        time.sleep(POLL_SECONDS)
        raise RuntimeError(b"".join(error_lines).decode(errors="replace").strip() or "the agent was killed")
    return []


class Application:
    """The Spark application. Every call into the JVM is here."""

    def __init__(self, context: SparkContext, executors: int, send_event: Callable[..., None], deferred: bool) -> None:
        # A deferred application starts without executors, and asks for them once it has work.
        self.deferred = deferred
        self.has_requested = False
        self.context = context
        self.executors = executors
        self.send_event = send_event
        self.jvm: Any = context._jvm
        self.scala: Any = context._jsc.sc()

    def hello(self) -> dict[str, Any]:
        conf = self.context.getConf()
        attempt = self.scala.applicationAttemptId()
        # Before Spark 3.4, PySpark's own uiWebUrl raises if the UI is off.
        ui = self.scala.uiWebUrl()
        return {
            "application_id": self.context.applicationId,
            "attempt": int(attempt.get()) if attempt.isDefined() else 1,
            "host": str(conf.get("spark.driver.host")).strip("[]"),
            "bind": (conf.get("spark.driver.bindAddress") or os.environ.get("SPARK_LOCAL_IP", "")).strip("[]"),
            "user": self.context.sparkUser(),
            "spark_ui": ui.get() if ui.isDefined() else "",
        }

    def request_executors(self, total: int) -> None:
        """Asks until Spark accepts. In client mode it refuses until the application master has registered."""
        while not self.try_request(total):
            time.sleep(POLL_SECONDS)

    def try_request(self, total: int) -> bool:
        return bool(self.scala.requestTotalExecutors(total, 0, self.jvm.PythonUtils.toScalaMap({})))

    def repeat_request(self) -> None:
        if self.has_requested:
            # It fails while there is no application master, and is then repeated later.
            threading.Thread(target=self.request_quietly, daemon=True).start()

    def request_quietly(self) -> None:
        with contextlib.suppress(Exception):
            self.try_request(self.executors)

    def is_cluster_mode(self) -> bool:
        return self.context.getConf().get("spark.submit.deployMode") == "cluster"

    def end_deferral(self) -> None:
        if self.deferred:
            self.deferred = False
            self.has_requested = True
            self.request_executors(self.executors)

    def launch(self, credentials: dict[str, str]) -> None:
        self.end_deferral()
        self.context.setJobGroup(JOB_GROUP, "one agent on each executor")
        tasks = self.context.parallelize(range(self.executors), self.executors)
        try:
            tasks.mapPartitionsWithIndex(lambda executor, _: run_agent(executor, credentials)).collect()
        except Exception as error:
            # If the JVM is shutting down, the run has not failed: YARN may start another attempt.
            with contextlib.suppress(Exception):
                if not self.scala.isStopped():
                    self.send_event(job_failed=str(error))

    def sql_session(self) -> Any:
        from pyspark.sql import SparkSession

        session = SparkSession.builder.getOrCreate()
        # By default Spark replaces ${word}, even within quotes, and an unknown one with nothing.
        session.conf.set(SUBSTITUTE, self.context.getConf().get(SUBSTITUTE, "false"))
        return session

    def query(self, sql: str, target: str) -> None:
        reason = ""
        try:
            self.end_deferral()
            session = self.sql_session()
            # Without an interrupt, a task that waits, as for a database, would keep its slot after a cancellation.
            self.context.setJobGroup(target, "the rows to train on", interruptOnCancel=True)
            session.sql(sql).write.parquet(target)
        except Exception as error:
            if self.scala.isStopped():
                raise SparkGoneError from error
            # Py4J's own first line only says that there was an error.
            reason = str(error).split("\n: ", 1)[-1][:4000]
        self.send_event(queried=target, reason=reason)

    def cancel_query(self, target: str) -> None:
        """Frees the task slots of a query that has been given up, since the agents need them all."""
        self.context.cancelJobGroup(target)

    def watch(self) -> None:
        """Reports lost executors and failed tasks. It polls, since a Spark listener would need a callback server."""
        watcher = Watcher(self)
        last_error = ""
        while self.is_alive():
            try:
                watcher.poll()
            except Exception as error:
                # Heartbeats still tell of lost executors, so a poll that fails is no reason to give the run up.
                if str(error) != last_error and self.is_alive():
                    traceback.print_exc()
                    self.send_event(warning=f"Spark's list of executors could not be read: {str(error)[:200]}")
                last_error = str(error)
            time.sleep(POLL_SECONDS)
        raise SparkGoneError

    def is_alive(self) -> bool:
        try:
            return not self.scala.isStopped()
        except Exception as error:
            print(f"torchwick: Spark's JVM does not answer: {error}", file=sys.stderr, flush=True)
            return False

    def replace(self, executor: str) -> None:
        # In local mode there is no executor to replace, only a task to try again.
        if executor != "driver":
            self.scala.killAndReplaceExecutor(executor)

    def avoid(self, hosts: list[str]) -> None:
        """Sets the excluded nodes that Spark sends to YARN with each request. Spark has no public call for it."""
        tracker = self.scala.taskScheduler().healthTrackerOpt().get()
        field = tracker.getClass().getDeclaredField("_excludedNodeList")
        field.setAccessible(True)
        field.get(tracker).set(self.jvm.PythonUtils.toSeq(hosts).toSet())
        # Spark's allocator reads the set only from a request that changes the total. A lower total stops no executor.
        self.request_executors(self.executors - 1)
        self.request_executors(self.executors)

    def declare_result(self, code: int, message: str) -> None:
        """Tells YARN why a run has failed or was killed, so that YARN starts no further attempt."""
        if code == 0 or not self.is_cluster_mode():
            return
        companion = getattr(getattr(self.jvm.org.apache.spark.deploy.yarn, "ApplicationMaster$"), "MODULE$")
        master = getattr(companion, "org$apache$spark$deploy$yarn$ApplicationMaster$$master")()
        statuses = self.jvm.org.apache.hadoop.yarn.api.records.FinalApplicationStatus
        master.unregister(statuses.KILLED if code == EXIT_KILLED else statuses.FAILED, message)
        # Spark deletes its staging folder only when it unregisters by itself.
        staging = self.jvm.org.apache.hadoop.fs.Path(os.environ["SPARK_YARN_STAGING_DIR"])
        staging.getFileSystem(self.scala.hadoopConfiguration()).delete(staging, True)


class Watcher:
    """What has been seen of the executors and the agents' tasks."""

    def __init__(self, application: Application) -> None:
        self.application = application
        self.store: Any = application.scala.statusStore()
        self.is_local = application.scala.isLocal()
        self.has_own_master = application.context.master == "yarn" and not application.is_cluster_mode()
        # The executors whose end has not been reported.
        self.executors: set[str] = set()
        self.stages: list[int] = []
        self.failed_tasks: set[int] = set()
        self.requested_at = time.monotonic()

    def poll(self) -> None:
        if not self.is_local:
            self.report_removed_executors()
        if len(self.failed_tasks) < MAX_TASK_ERRORS:
            self.report_failed_tasks()
        # In client mode, an application master that YARN has started again knows nothing of the earlier requests.
        if self.has_own_master and time.monotonic() > self.requested_at + REQUEST_SECONDS:
            self.requested_at = time.monotonic()
            self.application.repeat_request()

    def report_removed_executors(self) -> None:
        live = set(self.application.scala.getExecutorIds().mkString(" ").split())
        self.executors |= live
        for name in self.executors - live:
            reason = self.removal_reason(name)
            if reason:
                self.executors.remove(name)
                self.application.send_event(removed=name, reason=reason)

    def removal_reason(self, executor: str) -> str:
        """Is empty until Spark's status has caught up with its scheduler."""
        from py4j.protocol import Py4JJavaError

        try:
            summary = self.store.executorSummary(executor)
        except Py4JJavaError:
            return NO_REASON
        reason = summary.removeReason()
        return str(reason.get() or NO_REASON) if reason.isDefined() else ""

    def report_failed_tasks(self) -> None:
        """Reports the first few, which may tell why no agent starts."""
        tracker = self.application.context.statusTracker()
        if not self.stages:
            for job in map(tracker.getJobInfo, tracker.getJobIdsForGroup(JOB_GROUP)):
                self.stages = list(job.stageIds) if job else []
        stage = tracker.getStageInfo(self.stages[0]) if self.stages else None
        if not stage or len(self.failed_tasks) >= stage.numFailedTasks:
            return
        most = 2 * self.application.executors + MAX_TASK_ERRORS
        for task in each(self.store.taskList(stage.stageId, stage.currentAttemptId, most)):
            if task.errorMessage().isDefined() and task.taskId() not in self.failed_tasks:
                self.failed_tasks.add(task.taskId())
                self.application.send_event(task_failed=task.errorMessage().get())


class SparkGoneError(Exception):
    """Spark's JVM has stopped."""


def each(scala_sequence: Any) -> Iterator[Any]:
    iterator = scala_sequence.iterator()
    while iterator.hasNext():
        yield iterator.next()


class Driver:
    """torchwick's driver, as a child of this process."""

    def __init__(self, binary: str, plan_file: str, own_session: bool = False) -> None:
        argv = [binary, "driver", plan_file]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, start_new_session=own_session)
        self.sending = threading.Lock()
        # None means that the driver or Spark is gone.
        self.requests: queue.Queue[dict[str, Any] | None] = queue.Queue()

    def send_event(self, **event: Any) -> None:
        assert self.process.stdin
        with self.sending, contextlib.suppress(OSError, ValueError):
            self.process.stdin.write(json.dumps(event).encode() + b"\n")
            self.process.stdin.flush()

    def listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.requests.put(json.loads(line))
        self.requests.put(None)

    def in_background(self, work: Callable[..., None], *args: Any) -> None:
        """Runs work in a thread. The one that serves must never wait for the JVM, so that it can watch the driver."""

        def run() -> None:
            try:
                work(*args)
            except SparkGoneError:
                self.requests.put(None)
            except Exception as error:
                traceback.print_exc()
                self.send_event(warning=f"Spark could not do '{work.__name__}': {str(error)[:200]}")

        threading.Thread(target=run, daemon=True).start()

    def serve(self, application: Application, silence_limit: float, **hello: Any) -> dict[str, Any] | None:
        """Returns the run's result, or None if the driver or Spark has ended or frozen without one."""
        self.send_event(**application.hello(), **hello)
        self.in_background(self.listen)
        self.in_background(application.watch)
        with contextlib.suppress(queue.Empty):
            for request in iter(lambda: self.requests.get(timeout=silence_limit), None):
                if "launch" in request:
                    self.in_background(application.launch, request["launch"])
                elif "query" in request:
                    self.in_background(application.query, request["query"]["sql"], request["query"]["target"])
                elif "cancel" in request:
                    self.in_background(application.cancel_query, request["cancel"])
                elif "replace" in request:
                    self.in_background(application.replace, request["replace"])
                elif "avoid" in request:
                    self.in_background(application.avoid, request["avoid"])
                elif "result" in request:
                    return dict(request["result"])
        return None

    def stop(self) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()

    def close(self) -> None:
        """Waits for the driver, which ends when its input does."""
        assert self.process.stdin
        with self.sending, contextlib.suppress(OSError):
            self.process.stdin.close()
        self.process.wait()


def find_binary(folder: str, private: str) -> str:
    binary = next(filter(os.path.exists, (os.path.join(folder, name) for name in (GATEWAY_BINARY, BINARY))))
    if not os.access(binary, os.X_OK):
        binary = shutil.copy(binary, private)
        os.chmod(binary, 0o700)
    return binary


def main(folder: str, silence_limit: float) -> NoReturn:
    from pyspark import SparkConf, SparkContext

    sys.path.append(folder)
    import torchwick_files

    plan_file = os.path.join(folder, PLAN)
    with open(plan_file, encoding="utf-8") as file:
        plan = json.load(file)
    # A packaged hourly job may wait long for its data, and should hold no executors meanwhile. YARN needs
    # a SparkContext soon, so the context starts without any.
    deferred = "package" in plan and "hourly" in plan and plan["spark"]["master"] == "yarn"
    SparkContext._ensure_initialized()
    context = SparkContext(conf=SparkConf().set("spark.executor.instances", "0") if deferred else None)
    # Spark removes this folder when it stops, and YARN removes it if Spark is killed.
    private = tempfile.mkdtemp(prefix="files-", dir=context._temp_dir)
    files_socket = os.path.join(private, "socket")
    torchwick_files.serve(files_socket, context._gateway, context._jsc.hadoopConfiguration())
    driver = Driver(find_binary(folder, private), plan_file)
    application = Application(context, plan["executors"], driver.send_event, deferred)
    result = driver.serve(application, silence_limit, files=files_socket, args=sys.argv[2:])
    if result is None:
        # This fails the attempt of the application, so that YARN's next attempt can continue the run.
        print("torchwick: the driver or Spark has ended or frozen without a result", file=sys.stderr, flush=True)
        driver.stop()
        os._exit(EXIT_CLUSTER)
    print(f"torchwick: {result['message']}", file=sys.stderr, flush=True)
    driver.process.wait()
    # If this fails, YARN's next attempt finds the stored result and ends with it.
    with contextlib.suppress(Exception):
        application.declare_result(**result)
    with contextlib.suppress(Exception):
        context.stop()
    os._exit(result["code"])


def hide_data_libraries() -> None:
    """PySpark imports these if it can, which delays the start. No rows pass through this process."""
    for name in ("numpy", "pandas", "pyarrow"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


if __name__ == "__main__":
    hide_data_libraries()
    main(os.path.dirname(os.path.abspath(sys.argv[0])), silence_limit=float(sys.argv[1]))
