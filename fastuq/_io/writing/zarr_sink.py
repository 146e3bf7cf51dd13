"""The Zarr output, which is written block by block and can be resumed after a kill.

docs/reference/stored-formats.md gives the format. Progress is known from markers alone: a finished
chunk that is all NaN leaves no file, and looks like one never written.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from fastuq._base import files
from fastuq._base.messages import Tally, warn
from fastuq._io.writing.cf import field_attributes, skeleton
from fastuq._io.writing.destination import (
    Destination,
    InputChangedError,
    is_unfinished,
    store_attributes,
)
from fastuq._io.writing.fingerprint import Fingerprint, difference
from fastuq._io.writing.sinks import Counts, Sink, chunk_sizes, place
from fastuq._labels.gather import Region
from fastuq._run.job import Shape

FORMAT = 1
_PROGRESS = ".fastuq-progress"
_CURE = "--overwrite without --resume starts afresh"


def staging_name(path: Path) -> Path:
    """Where the successor of an existing store grows, so that the old one lasts until then."""
    return path.with_name(f".{path.name}.next")


def _working(path: Path) -> Path:
    """The store that is being written for the output `path`."""
    return staging_name(path) if staging_name(path).exists() else path


def is_complete(path: Path, now: Fingerprint) -> bool:
    """Whether an earlier run finished this job. A store that another job began is an error."""
    if not _working(path).exists():
        return False
    attrs = store_attributes(_working(path))
    if "fastuq_store_format" not in attrs:
        raise ValueError(f"{path}: cannot resume, since fastuq did not begin this store; {_CURE}")
    if int(str(attrs["fastuq_store_format"])) > FORMAT:
        raise ValueError(
            f"{path}: the store has format {attrs['fastuq_store_format']} and this fastuq knows "
            f"up to {FORMAT}; upgrade fastuq"
        )
    before = json.loads(str(attrs["fastuq_fingerprint"]))
    if change := difference(before, now):
        raise ValueError(f"{path}: cannot resume, since {change}; {_CURE}")
    if before["version"] != now["version"] and attrs["fastuq_status"] != "complete":
        warn(
            f"{path} was begun by fastuq {before['version']}, whose results are kept, and "
            f"{now['version']} does the rest; {_CURE}"
        )
    return attrs["fastuq_status"] == "complete"


def begun_regions(path: Path, template: xr.Dataset, grids: Sequence[Shape]) -> list[Shape] | None:
    """The shape of each job's regions in the unfinished store, or None if there is none to keep.

    `grids` has each job's sizes, whose order numbers the regions.
    """
    if not _working(path).exists():
        return None
    regions = json.loads(str(store_attributes(_working(path))["fastuq_regions"]))
    same_order = list(map(list, regions)) == list(map(list, grids))
    if change := _other_layout(_working(path), template) if same_order else "other dimensions":
        warn(f"{path} was begun with {change}, so all of it is done again")
        return None
    return list(regions)


def _other_layout(working: Path, template: xr.Dataset) -> str | None:
    """How an earlier version laid out the same files otherwise, or weighed means otherwise."""
    import zarr

    group = zarr.open_group(working, mode="r")
    for name, variable in template.variables.items():
        is_axis = name in template.dims and variable.dtype.kind in "fiu"
        if not (is_axis or name in template.data_vars):
            continue
        stored = group.get(str(name))
        if not isinstance(stored, zarr.Array) or stored.shape != variable.shape:
            return f"no {name!r} of the shape {variable.shape}"
        if is_axis and not np.array_equal(np.asarray(stored[:]), variable.values, equal_nan=True):
            return f"other labels along {name!r}"
        if (method := stored.attrs.get("mean_weights")) != variable.attrs.get("mean_weights"):
            return f"means whose weights are {method!r}, not {variable.attrs['mean_weights']!r}"
        fair = stored.attrs.get("fair", variable.attrs.get("fair"))
        if fair != variable.attrs.get("fair"):
            return f"scores that have fair={fair}"
    return None


def create(
    path: Path,
    template: xr.Dataset,
    shapes: Mapping[str, Shape],
    fingerprint: Fingerprint,
    regions: Sequence[Shape],
) -> None:
    """Put an empty store, marked unfinished, at `path` or beside the finished one there.

    `shapes` has the shape of the regions by variable, and `regions` by job.
    """
    template = template.assign_attrs(
        fastuq_status="unfinished",
        fastuq_store_format=FORMAT,
        fastuq_fingerprint=json.dumps(fingerprint),
        fastuq_regions=json.dumps(regions),
    )
    keep_old = os.path.lexists(path) and not is_unfinished(path)
    partial = path.with_name(f".{path.name}.partial")
    with files.writing(path):
        try:
            files.remove(partial)  # Left by a kill.
            _write_empty(partial, template, shapes)
            (partial / _PROGRESS).mkdir()
            for entry in partial.rglob("*"):
                files.sync(entry)
            files.remove(staging_name(path))
            files.replace(partial, staging_name(path) if keep_old else path)
        finally:
            files.remove(partial)


def _write_empty(path: Path, template: xr.Dataset, shapes: Mapping[str, Shape]) -> None:
    """Write the labels, and the metadata of arrays that read as NaN until they are written."""
    import zarr
    from zarr.codecs import ZstdCodec

    checked = [ZstdCodec(checksum=True)]  # Zarr's default would not notice damage.
    labels = skeleton(template, shapes).copy()
    for variable in labels.variables.values():
        variable.encoding["compressors"] = checked
    labels.to_zarr(path, zarr_format=3, consolidated=False)
    group, attrs = zarr.open_group(path, mode="r+"), field_attributes(template)
    for name, shape in shapes.items():
        field = template.variables[name]
        group.create_array(
            name,
            shape=field.shape,
            dtype=field.dtype,
            chunks=chunk_sizes(field, shape),
            compressors=checked,
            fill_value=np.nan if field.dtype.kind == "f" else field.dtype.type(),
            dimension_names=[str(dim) for dim in field.dims],
            attributes={key: np.asarray(value).tolist() for key, value in attrs[name].items()},
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(path)


@contextlib.contextmanager
def zarr_sink(destination: Destination, names: Iterable[str]) -> Iterator[Sink]:
    """Write the arrays `names` of the store that `create` made, and then mark it complete."""
    path, working = destination.path, _working(destination.path)
    try:
        try:
            yield _ZarrSink(path, working, names)
        except Exception:
            destination.check_inputs()  # A changed input may be the cause.
            raise
        destination.check_inputs()
    except InputChangedError:
        with files.writing(path):  # No region can be trusted, so none may be resumed.
            files.remove(working / _PROGRESS)
            files.remove(working)
        raise
    except BaseException as error:
        error.add_note(f"the same command with --resume finishes {path}")
        raise
    with files.writing(path):
        _mark_complete(working)
    tidy(path)


def tidy(path: Path) -> None:
    """The steps after a store is marked complete. A kill among them leaves them to do again."""
    working = _working(path)
    with files.writing(path):
        if (working / _PROGRESS).exists():
            for leftover in list(working.rglob("*.partial")):
                leftover.unlink()
            files.remove(working / _PROGRESS)
        if working != path:
            files.replace(working, path)


def _mark_complete(working: Path) -> None:
    root = working / "zarr.json"
    metadata = json.loads(root.read_text())
    metadata["attributes"]["fastuq_status"] = "complete"
    with files.atomic_file(root) as partial:
        partial.write_text(json.dumps(metadata, indent=2))


class _ZarrSink:
    def __init__(self, path: Path, working: Path, names: Iterable[str]) -> None:
        import zarr

        self._path, self._working = path, working
        group = zarr.open_group(working, mode="r+")
        # A store that was begun without the counts of its means goes on without them.
        found = {name: group.get(name) for name in names}
        self._arrays = {name: a for name, a in found.items() if isinstance(a, zarr.Array)}
        (working / _PROGRESS).mkdir(exist_ok=True)

    def finished(self, block: str) -> Counts | None:
        try:
            marker = json.loads(self._marker(block).read_text())
        except (FileNotFoundError, ValueError):
            return None
        missing, invalid = Counter(marker["missing"]), Counter(marker["invalid"])
        tally = Tally(missing, invalid, marker["too_few"], marker["overflow"])
        return Counts(marker["points"], marker["undefined"], tally, marker.get("unshared", 0))

    def write(
        self, block: str, region: Region, fields: Mapping[str, xr.Variable], counts: Counts
    ) -> None:
        with files.writing(self._path):
            for name, field in fields.items():
                if (array := self._arrays.get(name)) is None:
                    continue
                dims = getattr(array.metadata, "dimension_names", None) or ()
                array[place(dims, region)] = field.transpose(*dims).values
                self._sync_chunks(name, place(dims, region))
            marker = {  # The keys are part of the store's format.
                "points": counts.points,
                "undefined": counts.undefined,
                "missing": counts.tally.missing,
                "invalid": counts.tally.invalid,
                "too_few": counts.tally.too_few,
                "overflow": bool(counts.tally.undefined),
                "unshared": counts.unshared,
            }
            with files.atomic_file(self._marker(block)) as partial:
                partial.write_text(json.dumps(marker))

    def _marker(self, block: str) -> Path:
        return self._working / _PROGRESS / f"{block}.json"

    def _sync_chunks(self, name: str, where: tuple[slice, ...]) -> None:
        """The data must reach the disk before its marker does, in case the machine goes down."""
        array = self._arrays[name]
        spans = [
            range((part.start or 0) // chunk, -(-(part.stop or size) // chunk))
            for part, chunk, size in zip(where, array.chunks, array.shape, strict=True)
        ]
        for index in itertools.product(*spans):
            file = self._working / name / array.metadata.encode_chunk_key(index)
            if file.exists():
                files.sync(file)
                files.sync(file.parent)
