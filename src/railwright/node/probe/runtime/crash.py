"""Tells an exception in Railwright's own code from an error of a device, a driver, a tool or a peer."""

from __future__ import annotations

import ctypes
import re
import struct
import traceback
from typing import Optional

from ...results import Cause, Outcome, OutcomeError, unknown

MOST_TRACEBACK_CHARACTERS = 8000
_MOST_LINE_CHARACTERS = 400
# Devices, drivers, tools and peers fail with OSError, or with a class of their own such as CudaError or
# PyverbsError. So the probes must never raise one of these to report a fault of the host.
_PROGRAMMING_ERRORS = (
    *(ArithmeticError, AssertionError, AttributeError, BufferError, ImportError, LookupError, NameError),
    *(RuntimeError, StopIteration, SyntaxError, TypeError, ValueError),
    *(ctypes.ArgumentError, re.error, struct.error),
)
_SECRETS = (
    re.compile(r"()[0-9a-f]{32,}"),  # the run's secret, and what is derived from it
    re.compile(
        r"(?i)((?:pass(?:word|wd|phrase)?|secret|token|[_-]key)\w{0,40}['\"]?(?:=|: ))"
        r"(?:'[^']*'|\"[^\"]*\"|\S+)"
    ),
    re.compile(r"(://[^/\s:@]{0,100}:)[^\s@]+(?=@)"),
)


class Crashed(OutcomeError):
    """Carries the outcome of an exception in Railwright's code out of the process that raised it."""


def crash_of(error: BaseException) -> Optional[Outcome]:
    """Return the `crashed` outcome of a programming error, or None for a fault outside Railwright."""
    is_own = isinstance(error, (Crashed, *_PROGRAMMING_ERRORS)) or type(error) is Exception
    return crash_outcome(error) if is_own else None


def crash_outcome(error: BaseException) -> Outcome:
    """Return the `crashed` outcome of any exception. No variable's value is in its traceback."""
    if isinstance(error, Crashed):
        return error.outcome
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    return crash_in_text("".join(lines), f"{type(error).__name__}: {error}")


def crash_in_text(printed: str, message: str = "") -> Outcome:
    """Return the `crashed` outcome of a printed traceback. `message` defaults to its last line."""
    lines = printed.strip().splitlines() or [message]
    text = "\n".join(map(_without_secrets, lines[-500:]))
    if len(text) > MOST_TRACEBACK_CHARACTERS:
        text = f"{text[:1000]}\n...\n{text[1005 - MOST_TRACEBACK_CHARACTERS :]}"
    said = _without_secrets(message or lines[-1])
    return {
        **unknown(Cause.CRASHED, f"Railwright crashed, which is no fault of the cluster: {said}"),
        "traceback": text,
    }


def _without_secrets(line: str) -> str:
    line = line[: 10 * _MOST_LINE_CHARACTERS]
    for pattern in _SECRETS:
        line = pattern.sub(r"\1***", line)
    return line[:_MOST_LINE_CHARACTERS]
