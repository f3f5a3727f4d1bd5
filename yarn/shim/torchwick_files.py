"""Serves Hadoop's own file systems on a Unix socket, for what the native client cannot do, and its tokens.

The shim runs it beside the driver. On the gateway it is a program of its own:
`spark-submit torchwick_files.py SOCKET LIFELINE`.
Each connection has one request. A transfer is answered twice: when its pipe is open, and at its end.
"""

from __future__ import annotations

import base64
import concurrent.futures
import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

# A commit needs an atomic rename that replaces a file, and fails on a folder that is not empty. Only HDFS has one.
ATOMIC = ("hdfs", "webhdfs", "swebhdfs")
# The kinds of error that the Go client knows, by the text that shows them in a Java exception.
KINDS = {
    "FileNotFoundException": "missing",
    "FileAlreadyExistsException": "exists",
    "AlreadyBeingCreatedException": "exists",
    "is not empty": "exists",
    "AccessControlException: Permission denied": "denied",
    "UnsupportedFileSystemException": "invalid",
    "ClassNotFoundException": "invalid",
}
BUFFER = 1 << 18

if TYPE_CHECKING:
    # Spark's Python may be 3.7, which cannot evaluate this.
    Request = dict[str, Any]


class NotAtomicError(Exception):
    """The file system cannot hold a store, since it has no atomic rename."""


class Files:
    """Carries out requests with Hadoop's client in the JVM."""

    def __init__(self, gateway: Any, configuration: Any) -> None:
        self.gateway = gateway
        self.configuration = configuration
        # These are looked up once, since each dot in such a name is a call into the JVM.
        hadoop = gateway.jvm.org.apache.hadoop
        self.hadoop = hadoop
        self.io = gateway.jvm.java.io
        self.uri = gateway.jvm.java.net.URI
        self.fs = hadoop.fs
        self.copy_bytes = hadoop.io.IOUtils.copyBytes
        self.bounded = gateway.jvm.org.apache.commons.io.input.BoundedInputStream
        self.path_class = hadoop.fs.Path
        self.permission = hadoop.fs.permission.FsPermission
        self.contexts: dict[str, Any] = {}
        self.atomic: set[tuple[str, str]] = set()

    def path(self, request: Request, key: str = "path") -> Any:
        scheme, authority = request["root"][:-1].split("://")
        return self.path_class(scheme, authority or None, request[key])

    def system(self, request: Request) -> Any:
        return self.fs.FileSystem.get(self.uri(request["root"]), self.configuration)

    def context(self, request: Request) -> Any:
        """Returns a FileContext. Unlike a FileSystem it can write without making parent folders, as fencing needs."""
        root = request["root"]
        if root not in self.contexts:
            self.contexts[root] = self.fs.FileContext.getFileContext(self.uri(root), self.configuration)
        return self.contexts[root]

    def check_atomic(self, request: Request) -> None:
        key = (request["root"], os.path.dirname(request["path"]))
        if key not in self.atomic:
            scheme = self.system(request).resolvePath(self.path(request).getParent()).toUri().getScheme()
            if scheme not in ATOMIC:
                raise NotAtomicError(f"it is on {scheme}, which has no atomic rename, so no commit would be safe")
            self.atomic.add(key)

    def array(self, kind: Any, *items: Any) -> Any:
        array = self.gateway.new_array(kind, len(items))
        for i, item in enumerate(items):
            array[i] = item
        return array

    def mode(self, request: Request) -> Any:
        return self.permission(f"{request['mode']:03o}")

    @staticmethod
    def entry(status: Any) -> dict[str, Any]:
        return {
            "name": status.getPath().getName(),
            "size": status.getLen(),
            "folder": status.isDirectory(),
            "mode": status.getPermission().toShort() & 0o777,
            "owner": status.getOwner(),
            "modified": status.getModificationTime(),
        }

    def token(self, request: Request) -> dict[str, str]:
        """Returns the user's delegation token. Spark puts each renewed one in the place of the last."""
        system = self.system(request)
        service = self.hadoop.io.Text(system.getCanonicalServiceName())
        credentials = self.hadoop.security.UserGroupInformation.getCurrentUser().getCredentials()
        # Outside YARN there may be none, and then the JVM has a Kerberos ticket.
        token = credentials.getToken(service) or system.getDelegationToken(None)
        parts = {"identifier": token.getIdentifier(), "password": token.getPassword()}
        return {name: base64.b64encode(part).decode() for name, part in parts.items()}

    def perform(self, request: Request, opened: Callable[[], None]) -> dict[str, Any]:
        operation = request["op"]
        path = self.path(request)
        if operation == "token":
            return {"token": self.token(request)}
        if operation == "stat":
            return {"entries": [self.entry(self.system(request).getFileStatus(path))]}
        if operation == "list":
            return {"entries": [self.entry(status) for status in self.system(request).listStatus(path)]}
        if operation == "open":
            self.read(request, path, opened)
        elif operation == "remove":
            self.system(request).delete(path, True)
        elif operation == "mkdirs":
            self.system(request).mkdirs(path, self.mode(request))
        else:
            self.check_atomic(request)
            if operation == "mkdir":
                self.context(request).mkdir(path, self.mode(request), False)
            elif operation == "rename":
                rename = self.fs.Options.Rename
                self.context(request).rename(path, self.path(request, "to"), self.array(rename, rename.OVERWRITE))
            else:
                self.write(request, path, opened)
        return {}

    def read(self, request: Request, path: Any, opened: Callable[[], None]) -> None:
        system = self.system(request)
        with contextlib.closing(system.open(path)) as file:
            source = file
            if "length" not in request:
                file.seek(request["offset"])
            elif request["offset"] < system.getFileStatus(path).getLen():
                file.seek(request["offset"])
                source = self.bounded(file, request["length"])
            else:
                # Hadoop refuses to seek beyond the end.
                source = self.bounded(file, 0)
            with contextlib.closing(self.io.FileOutputStream(request["pipe"])) as pipe:
                opened()
                self.copy_bytes(source, pipe, BUFFER, False)

    def write(self, request: Request, path: Any, opened: Callable[[], None]) -> None:
        options = self.fs.Options.CreateOpts
        flags = self.gateway.jvm.java.util.EnumSet.of(self.fs.CreateFlag.CREATE)
        created = self.context(request).create(path, flags, self.array(options, options.perms(self.mode(request))))
        with contextlib.closing(created), contextlib.closing(self.io.FileInputStream(request["pipe"])) as pipe:
            opened()
            self.copy_bytes(pipe, created, BUFFER, False)

    def answer(self, connection: socket.socket) -> None:
        def send(**fields: Any) -> None:
            connection.sendall(json.dumps(fields).encode() + b"\n")

        with connection, connection.makefile("rb") as lines, contextlib.suppress(OSError):
            try:
                reply = self.perform(json.loads(lines.readline()), send)
            except NotAtomicError as error:
                send(error=str(error), kind="invalid")
            except Exception as error:
                cause = getattr(error, "java_exception", None)
                text = (cause.toString() if cause else f"{type(error).__name__}: {error}").split("\n")[0]
                send(error=text, kind=next((kind for sign, kind in KINDS.items() if sign in text), ""))
            else:
                send(**reply)


def serve(address: str, gateway: Any, configuration: Any) -> Callable[[], None]:
    """Serves in the background. Once the socket accepts connections, it returns the call that ends that."""
    files = Files(gateway, configuration)
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(os.path.dirname(address), os.O_RDONLY)
    # A socket's path may have about 100 bytes, and that of a container's folder is often longer.
    listener.bind(address if len(address) < 100 else f"/proc/self/fd/{folder}/{os.path.basename(address)}")
    os.close(folder)
    listener.listen(1024)
    # Threads are reused, since each has its own connection to the JVM.
    pool = concurrent.futures.ThreadPoolExecutor(max_workers=512)
    is_stopped = threading.Event()

    def accept() -> None:
        with listener:
            while not is_stopped.is_set():
                # With the timeout, this notices a stop.
                with contextlib.suppress(socket.timeout):
                    pool.submit(files.answer, listener.accept()[0])
        pool.shutdown(wait=False)

    listener.settimeout(1)
    threading.Thread(target=accept, daemon=True).start()
    return is_stopped.set


def main() -> None:
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized()
    gateway: Any = SparkContext._gateway
    settings = gateway.jvm.org.apache.spark.deploy.SparkHadoopUtil.get().newConfiguration(SparkConf()._jconf)
    serve(sys.argv[1], gateway, settings)
    print("torchwick: serving files", flush=True)
    # This program ends when its parent closes the lifeline. That is a named pipe, since spark-submit does not
    # pass its standard input on.
    with open(sys.argv[2], "rb") as lifeline:
        lifeline.read()
    os._exit(0)


if __name__ == "__main__":
    main()
