"""The flags that several commands share. Each is declared once, as a typed attribute."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar, Literal, Self

from fastuq._cli import flags
from fastuq._cli.flags import Section
from fastuq._run.job import Resources

Words = list[str] | None
Summary = dict[str, object]
"""What a command reports under --json."""

FORECAST = Section("the forecast")
BANDS = Section("a forecast of bands or classes")
READING = Section("how to read the files")
WINDOWS = Section("time windows")
OBSERVATIONS = Section("the observations")
PLACES = Section("stations and grids")
PREDICTORS = Section("what else is known of each case")
RULE = Section("the rule")
OUTPUT = Section("the output")
RESOURCES = Section("resources")
REPORTING = Section("reporting")
INPUT = (FORECAST, READING, WINDOWS)
"""Those of every command that takes a forecast."""


class UsageError(ValueError):
    """The command line itself is wrong."""


class Options:
    """A parsed command line, which cannot be changed. Each command has a subclass.

    A command offers the flags in its `SECTIONS`, except where its class gives the attribute a plain
    value. Those that it does not offer read as their defaults. `vars(options)` has the others.
    """

    SUMMARY: ClassVar[str]
    EXAMPLES: ClassVar[str]
    SECTIONS: ClassVar[tuple[Section, ...]]

    command = command_line = ""

    files: list[str] = FORECAST.flag(
        "FILE...", "NetCDF, GRIB, Zarr or CSV: paths, globs or URLs", nargs="*", default=[]
    )
    model: Words = FORECAST.flag(
        "--model NAME=GLOB", "one model's files; repeatable", action="append"
    )
    var: Words = FORECAST.flag(
        "--var NAME",
        "a variable (default: every ensemble, or for a fit or a calibration the only forecast); "
        "repeatable; t2m=tas gives it two names",
        action="extend",
        type=flags.names,
    )
    member_weights: str | None = FORECAST.flag(
        "--member-weights W",
        "weights of the members or mixture terms: a variable's name, or numbers like 2,1,1",
    )
    mu: str | None = FORECAST.flag("--mu NAME", "a normal forecast's mean")
    sigma: str | None = FORECAST.flag("--sigma NAME", "a normal forecast's standard deviation")
    mixture_dim: str | None = FORECAST.flag(
        "--mixture-dim DIM", "with --mu and --sigma: the terms of a normal mixture"
    )
    evidential: Words = FORECAST.flag(
        "--evidential MU NU ALPHA BETA", "the variables of a normal-inverse-gamma forecast"
    )
    distribution: Words = FORECAST.flag(
        "--distribution NAME VAR",
        "any forecast type, the variables of its parameters, and its settings: "
        "logistic loc scale, or censored-normal mu sigma lower=0",
        nargs="+",
    )
    fair: bool | float | None = FORECAST.flag(
        "--fair F",
        "true: the score that endless members would get; false: that of the members as issued; "
        "between 0 and 1: a blend (default: true, but false for quantiles, and in verify beside "
        "other forecasts)",
        type=flags.fairness,
    )
    no_fair: None = FORECAST.flag(
        "--no-fair", "the same as --fair false", dest="fair", nargs=0, const=False
    )
    select: Words = FORECAST.flag(
        "--select NAME=LABELS...",
        "take a part: lat=30:60, time=2024-01:2024-03, level=500,850, step=24h",
    )

    band: Words = BANDS.flag("--band LOWER UPPER", "a forecast of two quantiles")
    band_dim: str | None = BANDS.flag("--band-dim DIM", "with --band: an ensemble of bands")
    class_dim: str | None = BANDS.flag(
        "--class-dim DIM", "the variable is class probabilities along DIM"
    )
    posterior: str | None = BANDS.flag(
        "--posterior NAME",
        "with --class-dim: a variable of Bayesian class probabilities, for EPICSCORE",
    )

    member_dim: str | None = READING.flag(
        "--member-dim NAME", "the dimension of members, where its name is unusual"
    )
    table: Words = READING.flag(
        "--table KEY=VALUE",
        "how to read CSV tables; repeatable. time=, start=, lead=, station=, latitude=, "
        "longitude=, dims= and variables= name columns; members=A,B or 'P*' or FIRST:LAST; also "
        "units, window, lead_units, missing, date_format, time_zone, separator, decimal, encoding "
        "and skip_rows",
        action="append",
    )
    assume: Words = READING.flag(
        "--assume KEY=VALUE...",
        "state what the files do not, or overrule them: units=mm; missing=-999; window=1h, "
        "'window=since start' or 'window=since 00:00'; or any attribute or label, which none "
        "removes. tp.units=mm is for one variable. Nothing is converted",
        type=flags.assumption,
    )

    window: str | None = WINDOWS.flag(
        "--window LENGTH",
        "make totals over this time, such as 6h, of forecasts and observations alike",
        type=flags.duration,
    )
    window_from: Literal["start", "previous"] | None = WINDOWS.flag(
        "--window-from",
        "with --window, for totals that state no window: each is counted from the init time "
        "(start), or from the lead time before (previous)",
        choices=("start", "previous"),
    )

    obs: Words = OBSERVATIONS.flag(
        "--obs FILE...", "the observations: paths, globs or URLs", required=True
    )
    obs_var: Words = OBSERVATIONS.flag(
        "--obs-var NAME",
        "the observed variable, once for each forecast variable",
        action="extend",
        type=flags.names,
    )
    obs_select: Words = OBSERVATIONS.flag(
        "--obs-select NAME=LABELS...",
        "as --select, for the observations; a single label drops its dimension",
    )
    obs_table: Words = OBSERVATIONS.flag(
        "--obs-table KEY=VALUE", "as --table, for the observations", action="append"
    )
    obs_assume: Words = OBSERVATIONS.flag(
        "--obs-assume KEY=VALUE...", "as --assume, for the observations", type=flags.assumption
    )
    convert_units: bool = OBSERVATIONS.flag(
        "--convert-units", "convert the observations to the forecast's units"
    )

    at_sites: Literal["nearest", "bilinear"] | None = PLACES.flag(
        "--at-sites",
        "take a gridded forecast at the stations of the observations, or of the fit or calibration "
        "that is applied (default nearest)",
        nargs="?",
        const="nearest",
        choices=("nearest", "bilinear"),
    )
    regrid: Literal["mean", "bilinear"] | None = PLACES.flag(
        "--regrid",
        "put finer latitude-longitude grids on the coarsest (default mean: box means, by area)",
        nargs="?",
        const="mean",
        choices=("mean", "bilinear"),
    )
    grid: dict[str, object] | None = None
    """No flag: the grid that --regrid chose in a fit, as `Dataset.to_dict` gives it."""

    groups: str | None = PREDICTORS.flag(
        "--groups NAME",
        "a fit or calibration for each label of a variable, a coordinate, or a part of a date such "
        "as time.season",
    )
    feature: Words = PREDICTORS.flag(
        "--feature NAME",
        "a variable that is a further predictor, for a fit or for EPICSCORE; repeatable",
        action="extend",
        type=flags.names,
    )
    features: Words = PREDICTORS.flag(
        "--features FILE...",
        "further files in which to look for --groups and --feature; without those flags, all their "
        "variables are predictors",
    )

    vector_vars: Words = RULE.flag(
        "--vector-vars NAME...", "variables that form one vector, as u v"
    )
    # These bear on how a forecast is opened, and are flags in some subclasses.
    lagged: int | None = None
    weights: str | None = None

    memory: int = RESOURCES.flag(
        "--memory SIZE",
        "the most data to hold in one process, besides a saved fit or calibration (default 2GB)",
        type=flags.size,
        default=2 * 10**9,
    )
    threads: int | None = RESOURCES.flag(
        "--threads N", "threads to use (default: every CPU allowed)", type=flags.count
    )
    scheduler: str | None = RESOURCES.flag(
        "--scheduler ADDRESS", "run on this dask.distributed cluster"
    )

    quiet: bool = REPORTING.flag("-q --quiet", "print nothing but errors")
    json: bool = REPORTING.flag("--json", "print the summary as one JSON object")
    debug: bool = REPORTING.flag("--debug", "show the traceback of an error")

    def __init__(self, **values: object) -> None:
        vars(self).update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"options are fixed; use replace({name}=...)")

    def replace(self, **changes: object) -> Self:
        return type(self)(**(vars(self) | changes))

    def given(self, *names: str) -> list[str]:
        """The flags of those attributes that have a value, as they are typed."""
        values = {f"--{name.replace('_', '-')}": getattr(self, name) for name in names}
        return [
            typed for typed, value in values.items() if value is not None and value is not False
        ]

    def check_goes_with(self, **needs: str) -> None:
        """With `block="refits"`, refuse --block without --refits."""
        for name, needed in needs.items():
            if (alone := self.given(name)) and not getattr(self, needed):
                raise UsageError(f"{alone[0]} goes with --{needed.replace('_', '-')}")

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


class FieldOptions(Options):
    """For a command that writes fields batch by batch."""

    output: Path = OUTPUT.flag(
        "-o --output OUT", "ends in .nc, .zarr or .csv", type=Path, required=True
    )
    overwrite: bool = OUTPUT.flag("--overwrite", "replace OUT if it exists")
    resume: bool = OUTPUT.flag("--resume", "finish a .zarr that was interrupted")
    mean_over: Words = OUTPUT.flag(
        "--mean-over DIM...",
        "write means over these dimensions, weighted by area, in place of every field",
    )
    mean_weights: str | None = OUTPUT.flag(
        "--mean-weights",
        "area (the default; stations weigh alike), or none for equal weights",
        choices=("area", "none"),
    )

    @property
    def weighting(self) -> Literal["area"] | None:
        """--mean-weights, as the library takes it."""
        return None if self.mean_weights == "none" else "area"


def nan_policy_flag(section: Section) -> Literal["omit", "propagate", "raise"]:
    choices, purpose = ("omit", "propagate", "raise"), "what a missing value does (default omit)"
    return section.flag("--nan-policy", purpose, choices=choices, default="omit")


class RuleOptions(FieldOptions):
    """What `score` and `decompose` share."""

    rule: Words = RULE.flag(
        "--rule RULE",
        f"{', '.join(flags.RULES)} (default crps); several share one reading of the input",
        action="extend",
        type=flags.rules,
    )
    beta: float | None = RULE.flag(
        "--beta BETA", "the energy rule's exponent, between 0 and 2 (default 1)", type=float
    )
    gamma: Words = RULE.flag(
        "--gamma G...",
        "the gaussian rule's bandwidth: a number, several for a sweep, or a variable's name "
        "(default: the median heuristic)",
    )
    variogram_p: float | None = RULE.flag(
        "--variogram-p P", "the variogram's order (default 0.5)", type=float
    )
    threshold_lower: float | str | None = RULE.flag(
        "--threshold-lower X",
        "weigh only values above X: a number, one with units as 10mm, or a file",
        type=flags.number_or_text,
    )
    threshold_upper: float | str | None = RULE.flag(
        "--threshold-upper X", "the same for values below X", type=flags.number_or_text
    )
    vector_dims: Words = RULE.flag("--vector-dims DIM...", "dimensions that form one vector")
    marginal: bool = RULE.flag("--marginal", "apply the rule to each component, and add up")
    nan_policy = nan_policy_flag(RULE)
    # Flags of `decompose` alone.
    estimator: Literal["pairwise", "bma"] = "pairwise"
    unbiased: bool = False

    @property
    def names_other_variables(self) -> bool:
        return super().names_other_variables or bool(self.gamma)

    @property
    def further_inputs(self) -> list[str]:
        ends = (self.threshold_lower, self.threshold_upper)
        return [end for end in ends if isinstance(end, str) and not flags.events_in(end)]
