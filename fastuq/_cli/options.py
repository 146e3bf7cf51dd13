"""What each command was asked to do: its flags, parsed once into a frozen record.

A field has the name of its flag. One that a command does not offer keeps its default.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fastuq._run.job import Resources
from fastuq._scores.events import is_event_text

Words = list[str] | None
Limits = list[float | None] | None
"""The two values of a flag such as --bounds."""


@dataclass(frozen=True, kw_only=True)
class Reporting:
    """The flags that every command has."""

    command: str
    command_line: str = ""
    quiet: bool = False
    json: bool = False
    debug: bool = False


@dataclass(frozen=True, kw_only=True)
class Options(Reporting):
    """How to read a forecast, its observations and its predictors, and with what resources."""

    files: list[str] = dataclasses.field(default_factory=list)
    model: Words = None
    var: Words = None
    member_dim: str | None = None
    member_weights: str | None = None
    mu: str | None = None
    sigma: str | None = None
    mixture_dim: str | None = None
    evidential: Words = None
    distribution: Words = None
    band: Words = None
    band_dim: str | None = None
    class_dim: str | None = None
    fair: bool | float | None = None
    vector_vars: Words = None
    lagged: int | None = None
    weights: str | None = None
    select: Words = None
    table: Words = None
    assume: Words = None
    window: str | None = None
    window_from: Literal["start", "previous"] | None = None
    at_sites: Literal["nearest", "bilinear"] | None = None
    regrid: Literal["mean", "bilinear"] | None = None
    grid: dict[str, object] | None = None
    """No flag: the grid that --regrid chose in a fit, as `Dataset.to_dict` gives it."""

    obs: Words = None
    obs_var: Words = None
    obs_select: Words = None
    obs_table: Words = None
    obs_assume: Words = None
    convert_units: bool | None = None

    groups: str | None = None
    feature: Words = None
    features: Words = None
    posterior: str | None = None

    memory: int = 2 * 10**9
    threads: int | None = None
    scheduler: str | None = None

    @property
    def resources(self) -> Resources:
        return Resources(self.threads, self.memory, self.scheduler, not self.quiet)

    @property
    def names_other_variables(self) -> bool:
        """Whether the forecast's files may have to supply more than --var."""
        kinds = self.distribution, self.mu, self.evidential, self.band
        extras = self.member_weights, self.weights, self.groups, self.feature, self.posterior
        return any(kinds) or any(extras)

    @property
    def further_inputs(self) -> list[str]:
        """The files that a command's own flags name, such as a saved model."""
        return []


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    output: Path
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class FieldOptions(OutputOptions):
    """For a command that writes fields region by region."""

    resume: bool = False
    mean_over: Words = None
    mean_weights: str | None = None


@dataclass(frozen=True, kw_only=True)
class RuleOptions(FieldOptions):
    """Those of `score`, which `decompose` has too."""

    rule: Words
    beta: float | None
    gamma: Words
    variogram_p: float | None
    threshold_lower: float | str | None
    threshold_upper: float | str | None
    vector_dims: Words
    marginal: bool
    nan_policy: Literal["omit", "propagate", "raise"]

    @property
    def names_other_variables(self) -> bool:
        return super().names_other_variables or bool(self.gamma)

    @property
    def further_inputs(self) -> list[str]:
        ends = (self.threshold_lower, self.threshold_upper)
        return [end for end in ends if isinstance(end, str) and not is_event_text(end)]


@dataclass(frozen=True, kw_only=True)
class DecomposeOptions(RuleOptions):
    dim: str | None
    estimator: Literal["pairwise", "bma"]
    unbiased: bool
    anomalies: bool


@dataclass(frozen=True, kw_only=True)
class FittingOptions(OutputOptions):
    """What `fit` and `calibrate` share."""

    dim: Words
    pool: Words
    seed: int | None


@dataclass(frozen=True, kw_only=True)
class CalibrateOptions(FittingOptions):
    method: str | None
    alpha: list[float] | None
    score: str | None
    joint: Words
    bounds: Limits
    score_model: str | None
    holdout: float | None
    no_default_features: bool | None
    no_own_mass: bool | None
    step: float | None


@dataclass(frozen=True, kw_only=True)
class UpdateOptions(Options):
    calibration: Path
    issued: list[str]


@dataclass(frozen=True, kw_only=True)
class PlotOptions(OutputOptions):
    field: str | None
    """The value of --var, which here may be the mere prefix of a result."""
    kind: str | None
    alpha: float | None
    log: bool
    no_coastlines: bool
    limits: list[float] | None = None
    title: str | None


@dataclass(frozen=True, kw_only=True)
class BenchOptions(Reporting):
    points: int
    members: int
    dtype: Literal["float32", "float64"]
    threads: int | None
