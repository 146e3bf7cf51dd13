"""Which (case, point) pairs an adaptive calibration has counted, for its latest cases."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.case_dates import in_period
from fastuq._labels.times import date_keys, holds_dates

_Key = int | float | str


@dataclass
class Ledger:
    """One bit for each point and case. Cases are keyed by values that put them in order."""

    kind: str = ""
    """What names the cases: "date", "number" or "text"."""
    counted: dict[_Key, Array] = field(default_factory=dict)
    forgotten: _Key | None = None
    """The latest case that has left the window."""

    def opened(self, labels: Array, window: int) -> tuple[Ledger, list]:
        """A copy to record these cases in, and their keys. Refuses cases that are too old."""
        kind, keys = _keys(labels)
        if self.kind not in ("", kind):
            raise ValueError(f"earlier cases were named by {self.kind}, and these are by {kind}")
        for label, key in zip(labels, keys, strict=True):
            if self.forgotten is not None and key <= self.forgotten:
                raise ValueError(
                    f"the case {label} is older than the latest {window} that the calibration "
                    "remembers, so it may have been counted already; leave it out, or calibrate "
                    "with a larger window. Nothing was changed"
                )
        return Ledger(kind, dict(self.counted), self.forgotten), keys

    def record(self, key: _Key, points: Array, total: int) -> Array:
        """Mark these different points for a case, and tell which were not marked before."""
        marks = np.zeros(total, np.uint8)
        if key in self.counted:
            marks = np.unpackbits(self.counted[key], count=total)
        fresh = marks[points] == 0
        if fresh.any():
            marks[points] = 1
            self.counted[key] = np.packbits(marks)
        return fresh

    def trim(self, window: int) -> None:
        for key in sorted(self.counted)[:-window]:
            del self.counted[key]
            self.forgotten = key

    def to_dataset(self) -> xr.Dataset:
        dataset = xr.Dataset()
        if self.counted:
            dataset["counted_case"] = "counted_row", np.array(list(self.counted))
            dataset["counted"] = ("counted_row", "counted_byte"), list(self.counted.values())
            dataset.attrs["case_kind"] = self.kind
        if self.forgotten is not None:
            dataset["forgotten_case"] = self.forgotten
        return dataset

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Ledger:
        if "case_kind" not in dataset.attrs:
            return cls()
        rows = zip(dataset["counted_case"].values.tolist(), dataset["counted"].values, strict=True)
        forgotten = dataset["forgotten_case"].item() if "forgotten_case" in dataset else None
        return cls(dataset.attrs["case_kind"], dict(rows), forgotten)


def within_period(labels: Array, period: str | None) -> Array:
    """Which of these cases are dates within a fit's period."""
    if period is None or _keys(labels)[0] != "date":
        return np.zeros(len(labels), bool)
    return in_period(_as_numpy_dates(labels), period)


def _as_numpy_dates(labels: Array) -> Array:
    """Python's dates as NumPy's, and other labels as they are."""
    if labels.dtype == object and isinstance(labels[0], datetime.date):
        labels = pd.to_datetime(labels, utc=True).tz_localize(None).to_numpy()
    return labels


def _keys(labels: Array) -> tuple[str, list]:
    if pd.isna(labels).any():
        raise ValueError("a case has no label (NaN or NaT), so it cannot be counted once")
    labels = _as_numpy_dates(labels)
    if holds_dates(variable := xr.Variable("case", labels)):
        return "date", date_keys(variable).tolist()
    if labels.dtype.kind in "iuf":
        return "number", labels.tolist()
    if labels.dtype.kind == "m":
        return "number", (labels / np.timedelta64(1, "s")).tolist()
    return "text", [str(label) for label in labels]
