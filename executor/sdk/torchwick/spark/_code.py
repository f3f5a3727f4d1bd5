"""The user's code, as the executors get it."""

from __future__ import annotations

import linecache
import os
import pickle
import sys
from pathlib import Path
from typing import Any

from ._errors import UsageError


def dumps(value: Any, what: str) -> bytes:
    from pyspark import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))  # type: ignore[no-untyped-call]
    except Exception as error:
        raise UsageError(
            f"{what} cannot be sent to the executors ({error}): "
            "it must not refer to a session, a DataFrame, an open file or a lock"
        ) from error


def pickle_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    """What torchwick._call reads."""
    # The lines of a notebook's cell have no time of change. Nor have those from an archive, such as PySpark's own.
    entries = [*linecache.cache.items()]
    cells = {name: entry for name, entry in entries if len(entry) > 1 and entry[1] is None and ".zip/" not in name}
    return pickle.dumps((sys.version_info[:2], cells)) + dumps((function, args, kwargs), "the function")


def own_modules() -> dict[str, bytes]:
    """The source of the modules that were imported from beside the program or the notebook, by their paths there."""
    program = getattr(sys.modules["__main__"], "__file__", None)
    tops = {Path.cwd(), Path(program or "x").absolute().parent}
    sources = {}
    for name, module in list(sys.modules.items()):
        # Some modules make up any attribute that they are asked for.
        file = getattr(module, "__dict__", {}).get("__file__")
        stem = name.replace(".", "/")
        if not isinstance(file, str) or stem.split("/")[0] in ("torchwick", "__main__"):
            continue
        for relative in (f"{stem}.py", f"{stem}/__init__.py"):
            if any(os.path.abspath(file) == str(top / relative) for top in tops) and os.path.exists(file):
                sources[relative] = Path(file).read_bytes()
    return sources


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
