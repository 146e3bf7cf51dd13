"""Where an output may go, and the claim that a command holds on it while it runs."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fastuq._base.files import StrPath, atomic_file, format_size, locked
from fastuq._io.writing.fingerprint import state


class InputChangedError(OSError):
    """An input is not what it was when the command began."""


@dataclass(frozen=True)
class Destination:
    """An output that this process alone may write, and the inputs that it is made from."""

    path: Path
    inputs: dict[str, str]
    """The state of each input before it was opened, by its path."""
    overwrite: bool

    def watch(self, path: StrPath) -> None:
        """Count one more file among the inputs. Call this before opening it."""
        self.inputs[str(path)] = state(str(path))

    def release(self, path: StrPath) -> None:
        """Check an input that has been read whole. From now on it may change."""
        self._check_input(str(path))
        del self.inputs[str(path)]

    def check_inputs(self) -> None:
        for path in self.inputs:
            self._check_input(path)

    def _check_input(self, path: str) -> None:
        if state(path) != self.inputs[path]:
            raise InputChangedError(
                f"{path} changed while it was being read, so {self.path} was not written; "
                "run the command again"
            )

    @contextlib.contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a hidden name to write to. It becomes the output if no input has changed."""
        with atomic_file(self.path) as partial:
            yield partial
            self.check_inputs()
            _check_existing(self.path, self.overwrite)


@contextlib.contextmanager
def claim(path: StrPath, inputs: Iterable[str], *, overwrite: bool) -> Iterator[Destination]:
    """Check and lock an output. A command enters this before it opens any input."""
    inputs = list(inputs)
    _check_place(path, inputs)
    path = Path(path)
    with locked(path):
        _check_existing(path, overwrite)
        yield Destination(path, {source: state(source) for source in inputs}, overwrite)


def _check_place(path: StrPath, inputs: Iterable[StrPath]) -> None:
    """Refuse an output that would harm an input, or cannot be written."""
    if "://" in str(path):
        raise ValueError(f"{path}: an output must be a local path; copy it there afterwards")
    path = Path(path)
    if (source := _overlapping(path, inputs)) is not None:
        raise ValueError(
            f"{path}: writing there would change the input {source}; choose another output"
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {path.parent}; make it first")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"{path}: no permission to write in {path.parent}")


def _check_existing(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        if is_unfinished(path):
            raise FileExistsError(
                f"{path} is unfinished; --resume finishes it, and --overwrite starts afresh"
            )
        raise FileExistsError(f"{path} exists; --overwrite replaces it")
    if path.is_dir() and any(path.iterdir()) and not _is_store(path):
        raise FileExistsError(f"{path} is a folder but no Zarr store, so it is never replaced")


def _overlapping(output: Path, inputs: Iterable[StrPath]) -> StrPath | None:
    """An input that is the output under any name, or that holds it, or lies inside it."""
    own = _inodes([output])
    around = own | _inodes(output.resolve().parents)
    for source in inputs:
        place = Path(str(source).removeprefix("file://"))
        inside = output.is_dir() and place.exists() and own & _inodes(place.resolve().parents)
        if inside or around & _inodes([place]):
            return source
    return None


def _inodes(paths: Iterable[Path]) -> set[tuple[int, int]]:
    return {(status.st_dev, status.st_ino) for status in (p.stat() for p in paths if p.exists())}


def _is_store(folder: Path) -> bool:
    return (folder / "zarr.json").is_file() or (folder / ".zgroup").is_file()


def store_attributes(path: Path) -> dict[str, object]:
    """The root attributes of the Zarr 3 store at `path`, and none for anything else."""
    try:
        return dict(json.loads((path / "zarr.json").read_text())["attributes"])
    except (OSError, ValueError, KeyError):
        return {}


def is_unfinished(path: Path) -> bool:
    return store_attributes(path).get("fastuq_status") == "unfinished"


def check_room(path: StrPath, size: int) -> None:
    """Refuse an output of `size` bytes that the disk cannot hold."""
    free = shutil.disk_usage(Path(path).parent).free
    if size > free:
        raise OSError(
            errno.ENOSPC,
            f"no space on the disk: the output needs {format_size(size)} and {format_size(free)} "
            "is free; write elsewhere, or less with --select or --mean-over",
            str(path),
        )
