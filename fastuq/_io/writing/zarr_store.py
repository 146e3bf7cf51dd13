"""The Zarr output, which is written block by block and can be resumed after a kill.

docs/reference/stored-formats.md gives the format. Progress is known from markers alone: a finished
chunk that is all NaN leaves no file, and looks like one never written.
"""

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
import zarr
from zarr.codecs import ZstdCodec

from fastuq._base import files
from fastuq._base.messages import Tally, warn
from fastuq._io.writing.cf import field_attributes, skeleton
from fastuq._io.writing.destination import (
    Destination,
    Fingerprint,
    InputChangedError,
    difference,
    is_unfinished,
    store_attributes,
)
from fastuq._io.writing.job_output import Counts
from fastuq._io.writing.whole_file import Writer, chunk_sizes, region_index
from fastuq._labels.gather import Region
from fastuq._run.job import Shape

FORMAT = 1
_PROGRESS = ".fastuq-progress"
_CURE = "--overwrite without --resume starts afresh"


class ZarrStore:
    """The store at a destination, for the job that has this `fingerprint`."""

    def __init__(self, destination: Destination, fingerprint: Fingerprint) -> None:
        self.destination, self.path, self.fingerprint = destination, destination.path, fingerprint
        self.successor = self.path.with_name(f".{self.path.name}.next")
        """Where a new store grows if there is a finished one, which lasts until then."""

    @property
    def working(self) -> Path:
        """The store that is being written."""
        return self.successor if self.successor.exists() else self.path

    def is_complete(self) -> bool:
        """Whether an earlier run finished this job. A store that another job began is an error."""
        path, attrs, now = self.path, store_attributes(self.working), self.fingerprint
        if "fastuq_store_format" not in attrs:
            raise ValueError(f"{path}: cannot resume a store that fastuq did not begin; {_CURE}")
        if int(attrs["fastuq_store_format"]) > FORMAT:
            raise ValueError(
                f"{path}: the store has format {attrs['fastuq_store_format']} and this fastuq "
                f"knows up to {FORMAT}; upgrade fastuq"
            )
        before = json.loads(attrs["fastuq_fingerprint"])
        if change := difference(before, now):
            raise ValueError(f"{path}: cannot resume, since {change}; {_CURE}")
        if before["version"] != now["version"] and attrs["fastuq_status"] != "complete":
            warn(
                f"{path} was begun by fastuq {before['version']}, whose results are kept, and "
                f"{now['version']} does the rest; {_CURE}"
            )
        return attrs["fastuq_status"] == "complete"

    def begun_regions(self, template: xr.Dataset, grids: Sequence[Shape]) -> list[Shape] | None:
        """The shape of each job's regions in the unfinished store, or None if it cannot be kept.

        `grids` has each job's sizes, whose order numbers the regions.
        """
        regions: list[Shape] = json.loads(store_attributes(self.working)["fastuq_regions"])
        same_order = list(map(list, regions)) == list(map(list, grids))
        if change := _other_layout(self.working, template) if same_order else "other dimensions":
            warn(f"{self.path} was begun with {change}, so all of it is done again")
            return None
        return regions

    def create(
        self, template: xr.Dataset, shapes: Mapping[str, Shape], regions: Sequence[Shape]
    ) -> None:
        """Put an empty store, marked unfinished, in place or beside the finished one there.

        `shapes` has the shape of the regions by variable, and `regions` by job.
        """
        path = self.path
        template = template.assign_attrs(
            fastuq_status="unfinished",
            fastuq_store_format=FORMAT,
            fastuq_fingerprint=json.dumps(self.fingerprint),
            fastuq_regions=json.dumps(regions),
        )
        keep_old = os.path.lexists(path) and not is_unfinished(path)
        partial = path.with_name(f".{path.name}.partial")
        with files.writing(path):
            try:
                files.remove(partial)  # Left by a kill.
                _write_empty(partial, template, shapes)
                for entry in partial.rglob("*"):
                    files.sync(entry)
                files.remove(self.successor)
                files.replace(partial, self.successor if keep_old else path)
            finally:
                files.remove(partial)

    @contextlib.contextmanager
    def filling(self, names: Iterable[str]) -> Iterator[Writer]:
        """Write the arrays `names` of the unfinished store, and then mark it complete."""
        working = self.working
        group = zarr.open_group(working, mode="r+")
        arrays = {name: group.get(name) for name in names}
        (working / _PROGRESS).mkdir(exist_ok=True)

        def write(region: Region, fields: Mapping[str, xr.Variable]) -> None:
            with files.writing(self.path):
                for name, field in fields.items():
                    # A store that was begun without the counts of its means goes on without them.
                    if isinstance(array := arrays[name], zarr.Array):
                        _write_durably(array, working / name, region, field)

        try:
            try:
                yield write
            except Exception:
                self.destination.check_inputs()  # A changed input may be the cause.
                raise
            self.destination.check_inputs()
        except InputChangedError:
            with files.writing(self.path):  # No region can be trusted, so none may be resumed.
                files.remove(working / _PROGRESS)
                files.remove(working)
            raise
        except BaseException as error:
            error.add_note(f"the same command with --resume finishes {self.path}")
            raise
        self._mark_complete()
        self.tidy()

    def finished(self, block: str) -> Counts | None:
        """The counts of a block that an earlier run wrote, else None."""
        try:
            marker = json.loads((self.working / _PROGRESS / f"{block}.json").read_text())
        except (FileNotFoundError, ValueError):
            return None
        missing, invalid = Counter(marker["missing"]), Counter(marker["invalid"])
        tally = Tally(missing, invalid, marker["too_few"], marker["overflow"])
        return Counts(marker["points"], marker["undefined"], tally, marker.get("unshared", 0))

    def mark_finished(self, block: str, counts: Counts) -> None:
        """Record that all of a block has been written."""
        marker = {  # The keys are part of the store's format.
            "points": counts.points,
            "undefined": counts.undefined,
            "missing": counts.tally.missing,
            "invalid": counts.tally.invalid,
            "too_few": counts.tally.too_few,
            "overflow": bool(counts.tally.undefined),
            "unshared": counts.unshared,
        }
        self._write_text(f"{_PROGRESS}/{block}.json", json.dumps(marker))

    def _mark_complete(self) -> None:
        metadata = json.loads((self.working / "zarr.json").read_text())
        metadata["attributes"]["fastuq_status"] = "complete"
        self._write_text("zarr.json", json.dumps(metadata, indent=2))

    def _write_text(self, name: str, text: str) -> None:
        with files.writing(self.path), files.atomic_file(self.working / name) as partial:
            partial.write_text(text)

    def tidy(self) -> None:
        """The steps after a store is marked complete. A kill among them leaves them to do again."""
        working = self.working
        with files.writing(self.path):
            if (working / _PROGRESS).exists():
                for leftover in list(working.rglob("*.partial")):
                    leftover.unlink()
                files.remove(working / _PROGRESS)
            if working != self.path:
                files.replace(working, self.path)


def _write_durably(array: zarr.Array, folder: Path, region: Region, field: xr.Variable) -> None:
    """The data must reach the disk before its marker does, in case the machine goes down."""
    dims = getattr(array.metadata, "dimension_names", None) or ()
    where = region_index(dims, region)
    array[where] = field.transpose(*dims).values
    spans = [
        range((part.start or 0) // chunk, -(-(part.stop or size) // chunk))
        for part, chunk, size in zip(where, array.chunks, array.shape, strict=True)
    ]
    for index in itertools.product(*spans):
        if (file := folder / array.metadata.encode_chunk_key(index)).exists():
            files.sync(file)
            files.sync(file.parent)


def _other_layout(working: Path, template: xr.Dataset) -> str | None:
    """How an earlier version laid out the same files otherwise, or weighed means otherwise."""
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


def _write_empty(path: Path, template: xr.Dataset, shapes: Mapping[str, Shape]) -> None:
    """Write the labels, and the metadata of arrays that read as NaN until they are written."""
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
