"""The program of each rank when torchwick.spark.fit is given a function. It calls that, and returns rank 0's value."""

from __future__ import annotations

import base64
import linecache
import pickle
import sys

from . import _world
from ._agent import client

# job.CallFile and protocol.MaxRequest are the same on the Go side.
CALL_FILE = "torchwick-call.pkl"
MAX_RETURNED = 16 << 20


def main() -> None:
    with open(CALL_FILE, "rb") as file:
        version, sources = pickle.load(file)
        if version != sys.version_info[:2]:
            sys.exit(
                f"torchwick: the function comes from Python {version[0]}.{version[1]}, and the ranks have "
                f"{sys.version.split()[0]} ({sys.executable}): give them the same with python.interpreter"
            )
        # A notebook's cells are no files, so a traceback needs their lines from here.
        linecache.cache.update(sources)
        function, args, kwargs = pickle.load(file)
    value = function(*args, **kwargs)
    if value is None or _world.rank() != 0:
        return
    from pyspark import cloudpickle

    pickled = cloudpickle.dumps(value)  # type: ignore[no-untyped-call]
    if len(pickled) > MAX_RETURNED:
        raise ValueError(
            f"the function has returned {len(pickled) >> 20} MiB, and the limit is {MAX_RETURNED >> 20}: "
            "keep a model with torchwick.save, and get it with run.load()"
        )
    client.call("returned", value=base64.b64encode(pickled).decode())


if __name__ == "__main__":
    main()
