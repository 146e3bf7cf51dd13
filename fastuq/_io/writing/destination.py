"""Claim an output, and recognise its inputs again before it is committed or resumed."""

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from fastuq._base.files import StrPath, atomic_file, locked
from fastuq._io.paths import is_url, storage_options
from fastuq._version import __version__

_ZARR_METADATA = ("zarr.json", ".zmetadata", ".zgroup", ".zattrs")
# What the file systems of fsspec call the things that change with an object.
_STAMPS = ("size", "mtime", "created", "LastModified", "last_modified", "updated", "ETag", "etag")


class Fingerprint(TypedDict):
    """What a resumable store records of its job. The keys are part of the store's format."""

    version: str
    inputs: str
    options: dict[str, object]
    remote: NotRequired[str]
    """A digest of the remote stores' metadata, which is all that an unlistable store shows."""


def fingerprint(inputs: Collection[str], options: Mapping[str, object]) -> Fingerprint:
    """Inputs count by the name, size and modification time of each of their files."""
    found = Fingerprint(
        version=__version__,
        inputs=_digest(json.dumps(entry) for path in inputs for entry in _entries(path)),
        options=json.loads(json.dumps(options, default=str)),
    )
    if urls := list(filter(is_url, inputs)):
        found["remote"] = _digest(repr(state(url)) for url in urls)
    return found


def difference(before: Fingerprint, now: Fingerprint) -> str | None:
    """What changed, in words, or None. A switch that one version lacks counts as off."""
    old, new = before["options"], now["options"]
    changed = [
        f"{name} was {old.get(name)!r} and is {new.get(name)!r}"
        for name in sorted({*old, *new})
        if json.dumps(old.get(name, False)) != json.dumps(new.get(name, False))
    ]
    if changed:
        return f"the options have changed ({', '.join(changed)})"
    if before["inputs"] != now["inputs"]:
        return "the inputs have changed (a file's name, size or modification time)"
    if "remote" in before and before["remote"] != now.get("remote"):
        return "the inputs have changed (a remote store's metadata)"
    return None


def state(path: str) -> str:
    """A digest that changes when an input is written to or replaced, even with its times kept.

    A remote store may hold millions of objects, of which a run reads few, so only the metadata at
    its root counts.
    """
    if is_url(path):
        return _digest(map(repr, _remote_metadata(path)))
    try:
        return _digest(
            repr((name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns))
            for name, s in _local_files(path)
        )
    except FileNotFoundError:
        return "being changed"


def _digest(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(text.encode())
    return digest.hexdigest()


def _local_files(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """The file at `path`, or every file of the store there, in a fixed order."""
    root = Path(path).resolve()
    if root.is_file():
        yield str(root), root.stat()
    for folder, folders, names in os.walk(root, followlinks=True):
        folders.sort()
        for name in sorted(names):  # As text, which is several times quicker than a Path.
            file = f"{folder}{os.sep}{name}"
            yield file, os.stat(file)  # noqa: PTH116


def _entries(path: str) -> Iterator[list[object]]:
    """The name and the stamps of each file of an input, as the store's format has them."""
    if not is_url(path):
        yield from ([name, s.st_size, s.st_mtime_ns] for name, s in _local_files(path))
        return
    import fsspec

    system, root = fsspec.core.url_to_fs(path, **storage_options(path))
    yield [path]
    try:
        listing = system.find(root, detail=True)
    except Exception:  # Each file system refuses to list in its own way.
        listing = {}
    for name, details in sorted(listing.items()):
        yield [name, *(str(details.get(key)) for key in _STAMPS)]


def _remote_metadata(url: str) -> Iterator[object]:
    import fsspec

    system, root = fsspec.core.url_to_fs(url, **storage_options(url))
    for name in _ZARR_METADATA:
        # A server that hides its listing answers "forbidden" for what is absent.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            file = f"{root.rstrip('/')}/{name}"
            yield name, system.cat_file(file)
            details = system.info(file)
            yield [str(details.get(key)) for key in _STAMPS]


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
    if is_url(str(output)):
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
