"""Where an output may go, and the claim that a command holds on it while it runs."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from fastuq._base.files import StrPath, atomic_file, locked
from fastuq._io.writing.fingerprint import Fingerprint, fingerprint, state


class InputChangedError(OSError):
    """An input is not what it was when the command began."""


@dataclass(frozen=True)
class Destination:
    """An output that this process alone may write, and the inputs that it is made from."""

    path: Path
    inputs: dict[str, str]
    """The state of each input before it was opened, by its path."""
    overwrite: bool
    resume: bool = False
    fingerprint: Fingerprint | None = None
    """What a Zarr store records in order to be resumed. Other outputs have none."""

    def watch(self, path: StrPath) -> None:
        """Count one more file among the inputs. Call this before opening it."""
        self.inputs[str(path)] = state(str(path))

    def release(self, path: StrPath) -> None:
        """Check an input that has been read whole. From now on it may change."""
        self.check_inputs([str(path)])
        del self.inputs[str(path)]

    def check_inputs(self, paths: Iterable[str] = ()) -> None:
        """Raise if one of these inputs, or by default of all, has changed."""
        for path in paths or self.inputs:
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
def claim(
    output: StrPath,
    inputs: Iterable[str],
    *,
    overwrite: bool,
    resume: bool = False,
    options: Mapping[str, object] | None = None,
) -> Iterator[Destination]:
    """Check and lock an output. A command enters this before it opens any input.

    Give the `options` that decide the values if the output is a Zarr store, which records them.
    """
    path, inputs = Path(output), list(inputs)
    if "://" in str(output):
        raise ValueError(f"{output}: an output must be a local path; copy it there afterwards")
    if (source := _overlapping(path, inputs)) is not None:
        raise ValueError(
            f"{path}: writing there would change the input {source}; choose another output"
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {path.parent}; make it first")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"{path}: no permission to write in {path.parent}")
    with locked(path):
        _check_existing(path, overwrite or resume)
        states = {source: state(source) for source in inputs}
        marks = None if options is None else fingerprint(inputs, options)
        yield Destination(path, states, overwrite, resume, marks)


def _check_existing(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        if is_unfinished(path):
            raise FileExistsError(
                f"{path} is unfinished; --resume finishes it, and --overwrite starts afresh"
            )
        raise FileExistsError(f"{path} exists; --overwrite replaces it")
    is_store = (path / "zarr.json").is_file() or (path / ".zgroup").is_file()
    if path.is_dir() and any(path.iterdir()) and not is_store:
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


def store_attributes(path: Path) -> dict[str, str]:
    """The root attributes of the Zarr 3 store at `path`, and none for anything else."""
    try:
        return dict(json.loads((path / "zarr.json").read_text())["attributes"])
    except (OSError, ValueError, KeyError):
        return {}


def is_unfinished(path: Path) -> bool:
    return store_attributes(path).get("fastuq_status") == "unfinished"
