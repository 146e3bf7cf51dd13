"""The `fastuq` command: run one subcommand, and report each warning or error in one line."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import json
import math
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
import xarray as xr

from fastuq._base.messages import advising_flags
from fastuq._cli.options import UsageError
from fastuq._cli.parser import Invocation, parse

__all__ = ["main"]

_EXPECTED = (ValueError, TypeError, OSError, ImportError, MemoryError)
# xarray wants these classes to unwrap or print their arrays, which no command asks of it. It
# computes dask arrays by another route.
_ARRAY_LIBRARIES = {"dask.array", "pint", "sparse", "cupy"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0, or 1 on failure, 2 on bad usage, 128 + N after signal N."""
    with contextlib.redirect_stdout(_PipeSafeStream(sys.stdout)):
        words = [str(word) for word in (sys.argv[1:] if argv is None else argv)]
        return _main(words, is_program=argv is None)


class _PipeSafeStream(io.TextIOBase):
    """A stream whose reader may leave, as `head` does. The command then goes on in silence."""

    def __init__(self, stream: TextIO | None) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        if self.stream is not None:  # Python gives None for a stream that was closed at the start.
            try:
                self.stream.write(text)
                self.stream.flush()
            except BrokenPipeError:
                # Python flushes the stream again at exit.
                with Path(os.devnull).open("w") as nowhere:
                    os.dup2(nowhere.fileno(), self.stream.fileno())
        return len(text)


def _main(words: list[str], *, is_program: bool) -> int:
    try:
        invocation = parse(words)
    except UsageError as error:
        _say("error", str(error))
        return 2
    except SystemExit as stop:  # --help and --version
        return int(stop.code or 0)
    if is_program:
        _prepare_process()
    try:
        with _stopping_cleanly(), advising_flags():
            _run(invocation, is_program=is_program)
    except (Exception, KeyboardInterrupt) as error:
        if invocation.options.debug:
            traceback.print_exc()
        cause = _interruption(error) or error
        _say("error", _describe(cause))
        return _exit_code(cause)
    return 0


def _prepare_process() -> None:
    """Spare the time for unused libraries. It cannot be undone, so it is for a process of our own.

    xarray imports every installed array library the first time that it asks what kind an array is,
    which takes longer than scoring a small file. It asks once, so it is made to ask here, while
    those libraries seem absent. They can be imported afterwards.
    """
    gc.disable()  # Until `_run` has imported the command.
    hidden = _ARRAY_LIBRARIES - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None blocks an import.
    try:
        xr.Variable("x", np.zeros(1)).to_numpy()
    finally:
        for name in hidden:
            del sys.modules[name]


def _run(invocation: Invocation, *, is_program: bool) -> None:
    from fastuq._base.netcdf_lock import close_files, ending_if_stuck

    args, began = invocation.options, time.perf_counter()
    output = io.StringIO() if args.quiet or args.json else sys.stdout
    with (
        ending_if_stuck(),
        _warning_lines(args.quiet) as warned,
        contextlib.redirect_stdout(output),
    ):
        for message in invocation.warnings:
            warnings.warn(message, stacklevel=1)
        command = importlib.import_module(f"fastuq._cli.commands.{args.command}")
        if is_program:
            gc.freeze()  # What has been imported is never garbage, so no collection need visit it.
            gc.enable()
        try:
            summary = command.run(args)
        finally:
            close_files()
    if args.json:
        seconds = round(time.perf_counter() - began, 3)
        summary = {"command": args.command, "seconds": seconds, **summary, "warnings": warned}
        print(json.dumps(_plain(summary)))


@contextlib.contextmanager
def _warning_lines(quiet: bool) -> Iterator[list[str]]:
    """Print each distinct warning once, and keep them all for the summary."""
    seen: list[str] = []

    def show(message: Warning | str, *_: object, **__: object) -> None:
        text = " ".join(str(message).split())
        if text not in seen:
            seen.append(text)
            if not quiet:
                _say("warning", text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", RuntimeWarning)
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", r"numpy\.\w+ size changed")
        warnings.showwarning = show
        yield seen


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which batch systems send at their time limit."""


@contextlib.contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that temporary files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop(*_: object) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _interruption(error: BaseException | None) -> BaseException | None:
    """The signal behind an error, if any: a library that is stopped halfway may fail to tidy up."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        text = "interrupted"
    elif isinstance(error, MemoryError):
        text = f"out of memory ({error}); lower --memory, or take a part with --select"
    elif isinstance(error, OSError) and error.filename and error.strerror:
        text = f"{error.filename}: {error.strerror}"
    elif isinstance(error, _EXPECTED):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error} (--debug shows the traceback)"
    notes = [note for each in (error, error.__cause__) for note in getattr(each, "__notes__", [])]
    return "; ".join(dict.fromkeys([text, *notes]))


def _exit_code(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 128 + (signal.SIGTERM if isinstance(error, _Terminated) else signal.SIGINT)
    return 2 if isinstance(error, UsageError) else 1


def _say(kind: str, text: str) -> None:
    print(f"fastuq: {kind}: {' '.join(text.split())}", file=_PipeSafeStream(sys.stderr))


def _plain(value: object) -> object:
    """The value in JSON's own types, which have no NaN or infinity."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return _plain(value.tolist())
    return str(value)
