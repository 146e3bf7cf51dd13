"""The labels of a table's rows, and the coordinates that they make."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import xarray as xr

from fastuq._io.reading.pieces import with_gaps
from fastuq._io.reading.rows import Rows

ROW = "table row"
ROLE_ATTRIBUTES = {
    "time": {"standard_name": "time"},
    "start": {"standard_name": "forecast_reference_time"},
    "lead": {"standard_name": "forecast_period"},
    "member": {"standard_name": "realization"},
    "station": {"cf_role": "timeseries_id"},
    "latitude": {"standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"standard_name": "longitude", "units": "degrees_east"},
}
# Stations that only their positions tell apart lie along this dimension.
SITES = "site"


@dataclass(frozen=True)
class RowLabels:
    """A label for each row."""

    codes: np.ndarray
    """For each row, the position of its label in `distinct`, or -1 if it has none."""
    distinct: np.ndarray
    attrs: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, values: np.ndarray, attrs: Mapping[str, str]) -> "RowLabels":
        """From a value for each row. Text keeps its order of appearance, and the rest is sorted."""
        codes, distinct = pd.factorize(values, sort=values.dtype.kind != "U")
        return cls(codes.astype(np.min_scalar_type(-distinct.size - 1)), distinct, attrs)

    @classmethod
    def of_column(
        cls, codes: np.ndarray, meanings: np.ndarray, attrs: Mapping[str, str]
    ) -> "RowLabels":
        """From each row's category, and what each category means. Two may mean the same."""
        labels = cls.of(meanings, attrs)
        return cls(
            np.append(labels.codes, labels.codes.dtype.type(-1))[codes], labels.distinct, attrs
        )

    @property
    def values(self) -> np.ndarray:
        return _taken(self.distinct, self.codes)


def _taken(distinct: np.ndarray, codes: np.ndarray) -> np.ndarray:
    padded = np.append(distinct, np.zeros(1, distinct.dtype))
    return with_gaps(np.asarray(padded[codes]), codes >= 0)


@dataclass
class Layout:
    """The labels of a table's rows, each by the name of its coordinate."""

    length: int
    dims: dict[str, RowLabels] = field(default_factory=dict)
    others: dict[str, RowLabels] = field(default_factory=dict)
    """Labels that do not tell rows apart, such as a station's position."""

    def rows(self, dims: Iterable[str], known: np.ndarray | None = None) -> Rows:
        """Where each row, or each `known` one, goes along some of the dimensions."""
        places: dict[Hashable, np.ndarray] = {dim: self.dims[dim].codes for dim in dims}
        if known is not None:
            places = {dim: np.where(known, codes, -1) for dim, codes in places.items()}
        return Rows((ROW,), places, {dim: self.dims[str(dim)].distinct.size for dim in places})

    def first_repeat(self, dims: list[str]) -> tuple[int, int] | None:
        """Two rows that have the same labels along `dims`, if any do."""
        if not dims:
            return (0, 1) if self.length > 1 else None
        return self.rows(dims).first_repeat()

    def dims_of(self, labels: RowLabels, along: Collection[Hashable] = ()) -> list[str]:
        """The fewest dimensions that determine some labels. Those in `along` are always kept."""
        dims = list(self.dims)
        for dim in sorted(set(dims).difference(along), key=self._rank):
            fewer = [other for other in dims if other != dim]
            if self._spread(labels, fewer) is not None:
                dims = fewer
        return dims

    def coordinate(self, labels: RowLabels, along: Collection[Hashable] = ()) -> xr.Variable:
        """Labels laid out over `dims_of` them."""
        dims = self.dims_of(labels, along)
        codes = self._spread(labels, dims)
        assert codes is not None
        return xr.Variable(dims, _taken(labels.distinct, codes), labels.attrs)

    def _rank(self, dim: str) -> tuple[bool, bool, int]:
        """The order in which dimensions are given up: members first, and stations last."""
        attrs = self.dims[dim].attrs
        is_site = dim == SITES or attrs == ROLE_ATTRIBUTES["station"]
        return attrs != ROLE_ATTRIBUTES["member"], is_site, list(self.dims).index(dim)

    def _spread(self, labels: RowLabels, dims: list[str]) -> np.ndarray | None:
        """The code of the label at each cell of `dims`; None if two rows disagree about one."""
        known = labels.codes >= 0
        codes, cells = labels.codes[known], tuple(self.dims[dim].codes[known] for dim in dims)
        spread = np.full([self.dims[dim].distinct.size for dim in dims], -1, codes.dtype)
        spread[cells] = codes if dims else codes.max(initial=-1)
        return spread if (spread[cells] == codes).all() else None
