"""What fit and predict raise."""

from __future__ import annotations

from typing import Any


class Error(RuntimeError):
    """torchwick could not do what was asked. exit_code is the one that its command would have had."""

    def __init__(self, message: str, exit_code: int = 3) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class UsageError(Error, ValueError):
    """An argument, the job file or the session is not fit for the call. Nothing was started."""

    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(message, exit_code)


class TrainingError(Error):
    """A run has failed or was killed. The message ends with the cause, after the failed rank's traceback."""

    def __init__(self, message: str, exit_code: int = 1, status: dict[str, Any] | None = None) -> None:
        super().__init__(message, exit_code)
        self.status = status or {}


def of_run(status: dict[str, Any], exit_code: int) -> TrainingError:
    failure = status.get("failure") or {}
    parts = (failure.get(name, "").rstrip() for name in ("detail", "message", "cause", "remedy"))
    return TrainingError("\n".join(filter(None, [f"run {status['run']} {status['state']}", *parts])), exit_code, status)
