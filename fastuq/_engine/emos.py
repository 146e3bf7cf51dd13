"""Fit a location and a log scale, each linear in its predictors, at many points at once."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine import binding
from fastuq._engine.binding import CData, ffi, lib
from fastuq._engine.threads import run_ranges

Family = Literal["normal", "logistic"]
Loss = Literal["crps", "log"]

MOST_FEATURES: int = lib.FQ_EMOS_MAX_FEATURES
LEAST_ROWS: int = lib.FQ_EMOS_LEAST_ROWS
"""A fit needs this many rows for each of its coefficients."""
FLOOR_SHARE = 0.02
"""The least spread that a fit uses, as a share of its mean spread."""

_FAMILIES = {"normal": lib.FQ_EMOS_NORMAL, "logistic": lib.FQ_EMOS_LOGISTIC}
_LOSSES = {"crps": lib.FQ_EMOS_CRPS, "log": lib.FQ_EMOS_LOG}
_SITE_SUMS = np.dtype([(name, "f8") for name, _ in ffi.typeof("fq_emos_site").fields])


class FitStatus(enum.IntEnum):
    """How a fit ended. csrc/emos/interface.h explains each."""

    CONVERGED = lib.FQ_EMOS_CONVERGED
    NOT_CONVERGED = lib.FQ_EMOS_NOT_CONVERGED
    SHRUNK = lib.FQ_EMOS_SHRUNK
    EXACT = lib.FQ_EMOS_EXACT
    TOO_FEW = lib.FQ_EMOS_TOO_FEW


class Objective(NamedTuple):
    """The distribution to fit, and the loss to minimise. The bounds censor unless `truncated`."""

    family: Family = "normal"
    loss: Loss = "crps"
    lower: float = -math.inf
    upper: float = math.inf
    truncated: bool = False


class Training(NamedTuple):
    """The data of some fits, as (fits, rows) arrays with any strides.

    The rows are the cases times the `sites`, in that order. A row that is not finite in every
    array is left out of its fit. No observation may lie beyond the objective's bounds.
    """

    obs: Array
    mean: Array
    spread: Array | None = None
    features: Sequence[Array] = ()
    years: Array | None = None
    """If given, the first two features are the season's sine and cosine."""
    least_years: float = 0.0
    """A fit whose rows span less than this does not use the season."""
    sites: int = 1


class Regression(NamedTuple):
    """The results. Version 0 of each fit weighs its cases equally; the others are refits."""

    coefficients: Array
    """(fits, versions, 2, 2 + features). For the location and then the log scale: the intercept,
    the slope on the mean or on log max(spread, floor), and the slopes on the features."""
    floor: Array
    """(fits,): FLOOR_SHARE of the mean spread, or the least spread if its slope is negative."""
    range: Array
    """(fits,): the greatest observation less the least."""
    rows_used: Array
    """(fits,)"""
    outcome: Array
    """(fits, versions)"""
    redundant: Array
    """(fits, features): whether a feature adds nothing to the predictors before it."""
    weight_variance: Array
    """(fits, versions): the variance of the weights of the rows used, once their mean is 1."""
    site_sums: Array
    """(fits, versions, sites), with offsets only: records with the fields of `fq_emos_site`."""


def regress(
    objective: Objective,
    data: Training,
    weights: Array | None = None,
    offsets: Array | None = None,
    threads: int | None = None,
) -> Regression:
    """Minimise each fit's loss. A fit's result depends on its own rows alone.

    Args:
        weights: (refits, cases), positive. All fits share them.
        offsets: (fits, 1 + refits, sites): known shifts of the location.
    """
    fits, rows = data.obs.shape
    cases, features = rows // data.sites, len(data.features)
    weights = np.ascontiguousarray(np.empty((0, cases)) if weights is None else weights, np.float64)
    versions = 1 + len(weights)
    if not rows or cases * data.sites != rows or weights.shape[1:] != (cases,):
        raise ValueError(
            f"{rows} rows do not go with {data.sites} sites and {weights.shape} weights"
        )
    if not (0 if data.years is None else 2) <= features <= MOST_FEATURES:
        raise ValueError(f"a fit takes at most {MOST_FEATURES} features with the season's two")

    job, described = ffi.new("fq_emos_job *"), ffi.new("fq_emos_column[]", features)
    job.family, job.loss = _FAMILIES[objective.family], _LOSSES[objective.loss]
    job.lower, job.upper, job.truncated = objective.lower, objective.upper, objective.truncated
    # A truncated loss is a ratio of differences, which cancel in a far tail.
    job.bits = 64 if objective.truncated else 32
    job.cases, job.sites, job.versions = cases, data.sites, versions
    job.feature_count, job.features = features, described
    job.year, job.floor_share = data.least_years, FLOOR_SHARE
    columns = [
        (getattr(job, name), getattr(data, name)) for name in ("obs", "mean", "spread", "years")
    ]
    columns += zip(described, data.features, strict=True)
    alive = [
        _describe(target, array, (fits, rows)) for target, array in columns if array is not None
    ]

    site_shape = (fits, versions, 0 if offsets is None else data.sites)
    arrays = {
        "weights": weights,
        "coefficients": np.empty((fits, versions, 2, 2 + features)),
        "floor": np.empty(fits),
        "range": np.empty(fits),
        "rows_used": np.empty(fits, np.int64),
        "outcome": np.empty((fits, versions), np.uint8),
        "redundant": np.zeros(fits, np.uint64),
        "weight_variance": np.zeros((fits, versions)),
        "site_sums": np.zeros(site_shape, _SITE_SUMS),
    }
    if offsets is not None:
        arrays["offsets"] = np.ascontiguousarray(np.broadcast_to(offsets, site_shape), np.float64)
    for name, array in arrays.items():
        setattr(job, name, ffi.cast("void *", array.ctypes.data))

    isa = binding.isa_index()
    run_ranges(
        lambda start, stop: binding.check_status(lib.fq_emos_fit(isa, job, start, stop)),
        fits,
        item_ns=rows * versions * (8 + 2 * features) * (job.bits / 32) ** 2,
        threads=threads,
        multiple=16 if rows <= lib.FQ_EMOS_MOST_SHARED_ROWS and offsets is None else 1,
    )
    del alive
    flags = arrays["redundant"][:, None] >> np.arange(features, dtype=np.uint64)
    arrays["redundant"] = (flags & np.uint64(1)).astype(bool)
    return Regression(*(arrays[name] for name in Regression._fields))


def _describe(target: CData, array: Array, shape: tuple[int, int]) -> Array:
    """Fill an fq_emos_column, and give the array that it points to, which must be kept alive."""
    if array.dtype not in (np.float32, np.float64) or not array.flags.aligned:
        array = array.astype(np.float64)
    array = np.broadcast_to(array, shape)
    target.data, target.type = ffi.cast("char *", array.ctypes.data), binding.type_code(array.dtype)
    target.fit_stride, target.row_stride = array.strides
    return array
