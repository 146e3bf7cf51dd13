"""Each command's summary, examples and own flags: all that --help and the parser need of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from fastuq._cli import flags
from fastuq._cli.flags import Section
from fastuq._cli.options import (
    BANDS,
    INPUT,
    OBSERVATIONS,
    OUTPUT,
    PLACES,
    PREDICTORS,
    READING,
    RESOURCES,
    RULE,
    WINDOWS,
    FieldOptions,
    Options,
    RuleOptions,
    UsageError,
    Words,
    nan_policy_flag,
)

_Limits = list[float | None] | None
"""The two values of a flag such as --bounds."""

# The sections of --help that few commands have.
_FILES = Section("the files")
_DECOMPOSITION = Section("the decomposition")
_REPORT = Section("the report")
_CASES = Section("the cases")
_DISTRIBUTION = Section("the distribution")
_FIT = Section("the fit")
_PRODUCTS = Section("what to write besides the parameters")
_CALIBRATION = Section("the calibration")
_PICTURE = Section("the picture")
_TIMING = Section("what to time")


class DemoOptions(Options):
    SUMMARY = "run the whole pipeline on a synthetic forecast"
    EXAMPLES = """
    fastuq demo
    fastuq demo -o /tmp/demo
    """
    SECTIONS = (OUTPUT,)

    output: Path = OUTPUT.flag(
        "-o --output DIR",
        "the folder to write (default %(default)s)",
        type=Path,
        default="fastuq-demo",
    )
    overwrite: bool = OUTPUT.flag("--overwrite", "replace files in DIR that no demo wrote, too")


class InfoOptions(Options):
    SUMMARY = "show what files hold, and the instruction set and threads in use"
    EXAMPLES = """
    fastuq info
    fastuq info forecast.grib
    fastuq info t2m.cal.nc
    fastuq info 'runs/*.nc' --json
    """
    SECTIONS = (_FILES, READING)

    files = _FILES.flag("FILE...", "shown as one dataset, if they join into one", nargs="*")
    var = _FILES.flag("--var NAME", "show this variable only; repeatable", action="append")


class DecomposeOptions(RuleOptions):
    SUMMARY = "split uncertainty into aleatoric and epistemic fields"
    EXAMPLES = """
    fastuq decompose ecmwf.nc gefs.nc --dim model --anomalies -o u.nc
    fastuq decompose --model ecmwf='ecmwf/*.grib' --model gefs='gefs/*.nc' -o u.zarr --resume
    fastuq decompose nets.nc --mu mean --sigma sd --dim network --rule crps,log -o u.nc
    fastuq decompose 'runs/*.nc' --lagged 3 --mean-over time -o u.nc
    fastuq decompose refits.nc --estimator bma --unbiased --rule crps,log -o u.nc
    fastuq decompose a.nc b.nc --vector-vars u10 v10 --rule energy -o wind.nc
    """
    SECTIONS = (*INPUT, PLACES, _DECOMPOSITION, RULE, OUTPUT, RESOURCES)
    at_sites = None

    dim: str | None = _DECOMPOSITION.flag(
        "--dim DIM",
        "the dimension of models (default model, or else refit); if the files lack it, each is one "
        "model",
    )
    lagged = _DECOMPOSITION.flag(
        "--lagged N", "take the last N runs as the models", type=flags.count
    )
    estimator = _DECOMPOSITION.flag(
        "--estimator",
        "compare the models with each other (pairwise, the default), or with their mixture",
        choices=("pairwise", "bma"),
        default="pairwise",
    )
    weights = _DECOMPOSITION.flag(
        "--weights W", "the models' weights: numbers like 2,1, or a variable's name"
    )
    unbiased = _DECOMPOSITION.flag("--unbiased", "treat the models as draws from all models")
    anomalies: bool = _DECOMPOSITION.flag(
        "--anomalies",
        "first take out each model's own mean over members and init times, and so its bias",
    )


class ScoreOptions(RuleOptions):
    SUMMARY = "score a forecast against observations at every point"
    EXAMPLES = """
    fastuq score forecast.grib --obs era5.nc -o crps.nc
    fastuq score 'runs/*.nc' --obs era5.zarr --rule crps,squared_error --mean-over time -o maps.nc
    fastuq score archive.zarr --obs era5.zarr --select time=2024 lat=30:60 -o crps.zarr --resume
    fastuq score rain.nc --obs gauges.nc --threshold-lower 20 -o heavy_rain.nc
    """
    SECTIONS = (*INPUT, OBSERVATIONS, PLACES, RULE, OUTPUT, RESOURCES)


class VerifyOptions(Options):
    SUMMARY = "report mean scores by model, lead, region and season, with skill"
    EXAMPLES = """
    fastuq verify 'runs/*.grib' --obs era5.zarr
    fastuq verify --model ifs='ifs/*.grib' --model ai=ai.zarr --obs era5.zarr --reference ifs
    fastuq verify ai.zarr --obs era5.zarr --region europe:lat=35:75,lon=-12.5:42.5 -o report.nc
    fastuq verify rain.nc --obs gauges.csv --threshold '>=1mm' 10mm --by time.season
    fastuq verify ai.zarr --obs era5.zarr --metric acc,rps --event terciles --climatology clim.zarr
    fastuq verify flow.nc --obs gauges.nc --reference persistence --reference climatology -o r.html
    fastuq verify --merge jan.nc feb.nc -o winter.nc
    """
    SECTIONS = (*INPUT, OBSERVATIONS, PLACES, _REPORT, OUTPUT, RESOURCES)

    obs = OBSERVATIONS.flag("--obs FILE...", "the observations: paths, globs or URLs")
    metric: Words = _REPORT.flag(
        "--metric --metrics NAME...",
        "a rule such as crps; bias, mae, rmse, rmse_fair, acc, spread, spread_skill, crps_parts, "
        "rank, pit or uncertainty; of events brier, rps, roc or contingency; of whole fields "
        "energy, variogram or gaussian; of intervals coverage, width or interval_score "
        "(default: crps,bias,rmse,spread,spread_skill)",
    )
    over: Words = _REPORT.flag("--over DIM...", "what to average (default: init times, places)")
    region: Words = _REPORT.flag(
        "--region NAME:LABELS",
        "as europe:lat=35:75,lon=-12.5:42.5, or `all` or `globe` for all points; repeatable",
        action="append",
    )
    regions: str | None = _REPORT.flag(
        "--regions FILE", "masks: a variable for each region, or one along a dimension `region`"
    )
    by: Words = _REPORT.flag("--by LABEL...", "groups: as time.season, or a file of labels")
    case_weights: str | None = _REPORT.flag(
        "--weights W", "area (the default; stations weigh alike), none, or a file of weights"
    )
    threshold: Words = _REPORT.flag(
        "--threshold --thresholds --event EVENT...",
        "a value or a file of values to exceed, or as '>=1mm', '<0degC', '>p90' or terciles; "
        "t2m=EVENT is for one variable",
    )
    threshold_lower: str | None = _REPORT.flag(
        "--threshold-lower X",
        "weigh only values above X in the rules: a value, or a file of values",
    )
    threshold_upper: str | None = _REPORT.flag("--threshold-upper X", "the same for values below X")
    vector_dims: Words = _REPORT.flag("--vector-dims DIM...", "those of a whole field, as lat lon")
    gamma: float | None = _REPORT.flag(
        "--gamma G", "the gaussian rule's bandwidth (default: the median heuristic)", type=float
    )
    reference: Words = _REPORT.flag(
        "--reference NAME",
        "a model, climatology or persistence: adds each score's skill; repeatable",
        action="append",
    )
    climatology: str | None = _REPORT.flag(
        "--climatology FILE|YEARS",
        "a mean or quantiles by hour, dayofyear or month; past observations; or the years of --obs "
        "to make it from, as 1991:2020 (default: all other years)",
    )
    confidence: str | None = _REPORT.flag(
        "--confidence LEVEL",
        "of the skill's interval (default 0.95); none saves memory for each init time",
    )
    nan_policy = nan_policy_flag(_REPORT)
    merge: Words = _REPORT.flag("--merge REPORT...", "add up earlier reports, and read no more")
    output: Path | None = OUTPUT.flag(
        "-o --output OUT", ".nc, which merges, .html or .csv", type=Path
    )
    overwrite: bool = OUTPUT.flag("--overwrite", "replace OUT if it exists")

    @property
    def events(self) -> list[tuple[str | None, str]]:
        """Each word of --threshold, after the variable that it is for, if it names one."""
        found = []
        for text in self.threshold or ():
            named = None if Path(text).exists() else re.fullmatch(r"(\w+)=(.*)", text)
            variable, words = named.groups() if named else (None, text)
            found += [(variable, word) for word in flags.events_in(words) or [words]]
        return found

    @property
    def base_period(self) -> slice | None:
        """The years that --climatology names, unless it names a file."""
        years = re.fullmatch(r"(\d*):(\d*)", self.climatology or "")
        return slice(years[1] or None, years[2] or None) if years else None

    @property
    def group_files(self) -> list[str]:
        """Those of --by. A bare word is a coordinate, even beside a folder of that name."""
        words = self.by or ()
        return [w for w in words if "://" in w or (Path(w).suffix and Path(w).exists())]

    @property
    def further_inputs(self) -> list[str]:
        from fastuq._io.paths import resolve_paths

        limits = (*(word for _, word in self.events), self.threshold_lower, self.threshold_upper)
        by_usage: dict[str, Iterable[str | None]] = {
            "a threshold is a file, or is written as 10, 1mm, '<0degC', '>p90' or terciles": (
                word for word in limits if word and not flags.events_in(word)
            ),
            "--regions takes a file of masks, and --region a selection": [self.regions],
            "--weights takes area, none or a file": {self.case_weights} - {"area", "none"},
            "--climatology takes a file, or years as 1991:2020": [
                None if self.base_period else self.climatology
            ],
        }
        paths = self.group_files
        for usage, words in by_usage.items():
            try:
                paths += [path for word in words if word for path in resolve_paths(word)]
            except FileNotFoundError as error:
                raise FileNotFoundError(f"{error}; {usage}") from error
        return paths


class FittingOptions(Options):
    """What `fit` and `calibrate` share."""

    fair, no_fair = True, None
    overwrite: bool
    dim: Words = _CASES.flag("--dim DIM...", "the dimensions of the cases (default: the init time)")
    pool: Words = _CASES.flag("--pool DIM...", "dimensions whose points share their cases")


class FitOptions(FittingOptions):
    SUMMARY = "fit calibrated distributions on past forecasts and their observations"
    EXAMPLES = """
    fastuq fit 'history/*.nc' --obs era5.zarr --refits 20 -o t2m.fit.nc
    fastuq fit rain.csv --obs rain.csv --select date=2007:2009 -o rain.fit.nc
    fastuq fit wind.nc --obs stations.csv --truncate 0 none --pool station --offsets -o wind.fit.nc
    fastuq fit past.nc --obs obs.nc --cross-validate time.year --hindcast hindcast.nc
    """
    SECTIONS = (
        *(*INPUT, OBSERVATIONS, PLACES, _CASES),
        *(_DISTRIBUTION, _FIT, PREDICTORS, OUTPUT, RESOURCES),
    )
    DEFAULT_FOLDS = 5

    family: str | None = _DISTRIBUTION.flag(
        "--family",
        "default auto: chosen with the bounds and the transform, unless one of those is named",
        choices=("auto", "normal", "logistic"),
    )
    censor: _Limits = _DISTRIBUTION.flag(
        "--censor LOW HIGH", "tails become point masses, as for rain: 0 none", type=flags.bound
    )
    truncate: _Limits = _DISTRIBUTION.flag(
        "--truncate LOW HIGH",
        "in place of --censor: tails are cut off, as for wind speed: 0 none",
        type=flags.bound,
    )
    transform: str | None = _DISTRIBUTION.flag(
        "--transform", "fit on square roots", choices=("sqrt",)
    )
    loss: str | None = _FIT.flag(
        "--loss", "the score to minimise (default crps)", choices=("crps", "log")
    )
    seasonal: str | None = _FIT.flag(
        "--seasonal",
        "use the day of year (default auto: where the cases span a year)",
        nargs="?",
        const="true",
        type=str.lower,
        choices=("auto", "true", "false"),
    )
    no_seasonal: None = _FIT.flag(
        "--no-seasonal", "--seasonal false", dest="seasonal", nargs=0, const="false"
    )
    offsets: bool = _FIT.flag("--offsets", "give each pooled point a shrunk shift of its own")
    refits: int | None = _FIT.flag(
        "--refits N", "refits for `predict --uncertainty`, such as 20", type=int
    )
    block: int | str | None = _FIT.flag(
        "--block N",
        "consecutive cases that share a weight in a refit (default auto: the square root of their "
        "number)",
        type=flags.count_or_auto,
    )
    seed: int | None = _FIT.flag("--seed SEED", "fixes the refits' weights (default 0)", type=int)
    output: Path | None = OUTPUT.flag("-o --output FIT.nc", "the fit on all the cases", type=Path)
    hindcast: Path | None = OUTPUT.flag(
        "--hindcast OUT",
        "write each past case as predicted by a fit that left its fold out, to verify or to "
        "calibrate on; ends in .nc, .zarr or .csv",
        type=Path,
    )
    cross_validate: int | str | None = OUTPUT.flag(
        "--cross-validate FOLDS",
        f"the folds of --hindcast: a number of blocks of consecutive cases (default "
        f"{DEFAULT_FOLDS}), or a label for each case, such as time.year",
        nargs="?",
        const=DEFAULT_FOLDS,
        type=flags.count_or_text,
    )
    overwrite = OUTPUT.flag("--overwrite", "replace the outputs if they exist")


class ApplyingOptions(FieldOptions):
    """What `predict` and `intervals` share: they lack these flags."""

    fair, no_fair = True, None
    mean_over = mean_weights = None


class PredictOptions(ApplyingOptions):
    SUMMARY = "give calibrated distributions, quantiles and probabilities for a forecast"
    EXAMPLES = """
    fastuq predict today.grib --fit rain.fit.nc --quantiles 0.1 0.5 0.9 --above 1mm 10mm -o rain.nc
    fastuq predict today.grib --fit t2m.fit.nc --event '<0degC' --uncertainty --members -o t2m.nc
    fastuq predict 'runs/*.nc' --fit t2m.fit.nc -o calibrated.zarr --resume
    fastuq predict today.grib --var tp --window 24h --event '>=1mm' -o raw_chances.nc
    fastuq predict --model a=a.nc --model b=b.nc --event terciles --climatology obs.nc -o blend.nc
    """
    SECTIONS = (*INPUT, _FIT, PREDICTORS, _PRODUCTS, OBSERVATIONS, PLACES, OUTPUT, RESOURCES)

    fit: Path | None = _FIT.flag(
        "--fit FIT.nc",
        "from `fit`, whose forecast flags it remembers. Without it, the forecast is taken as it "
        "is, and several models as their mixture",
        type=Path,
    )
    weights = _FIT.flag("--weights W", "without --fit: the models' weights, such as 2,1")
    quantiles: Words = _PRODUCTS.flag(
        "--quantiles P...", "quantiles at these levels, as 0.1 0.5 0.9"
    )
    event: Words = _PRODUCTS.flag(
        "--event EVENT...",
        "the probabilities of events: '>=1mm', '<0degC', '>=1mm and <10mm'; a level of the "
        "--climatology, as '>p90' or terciles; or a file of thresholds to exceed",
    )
    above: Words = _PRODUCTS.flag("--above X...", "as --event, for more than X, such as 10mm")
    below: Words = _PRODUCTS.flag("--below X...", "as --event, for less than X, such as 0degC")
    uncertainty: bool = _PRODUCTS.flag(
        "--uncertainty",
        "the total, aleatoric and epistemic CRPS uncertainty, from the fit's refits",
    )
    members: bool = _PRODUCTS.flag("--members", "calibrated members in the raw members' rank order")
    seed: int | None = _PRODUCTS.flag(
        "--seed SEED", "with --members: breaks ties among raw members (default 0)", type=int
    )
    each_refit: bool = _PRODUCTS.flag(
        "--each-refit",
        "write each refit's parameters in place of the fit's, for `decompose` under any rule; with "
        "--estimator bma --unbiased that gives what --uncertainty does",
    )
    obs = OBSERVATIONS.flag(
        "--climatology --obs FILE...",
        "for levels of the climate: past observations, or a climatology of quantiles",
    )

    @property
    def further_inputs(self) -> list[str]:
        words = (*(self.event or ()), *(self.above or ()), *(self.below or ()))
        paths = [word for word in words if not flags.events_in(word)]
        for path in paths:
            if "://" not in path and not Path(path).exists():
                raise UsageError(f"{path!r} is no file, and no event such as 10, 1mm or '<0degC'")
        return paths if self.fit is None else [*paths, str(self.fit)]


class _Offered:
    """Names from `fastuq.conformal`, read when they are needed: it is slow to import."""

    def __init__(self, attribute: str, *also: str) -> None:
        self.attribute, self.also = attribute, also

    def __iter__(self) -> Iterator[str]:
        from fastuq import conformal

        return iter((*self.also, *getattr(conformal, self.attribute)))


class CalibrateOptions(FittingOptions):
    SUMMARY = "calibrate intervals on past forecasts and their observations"
    EXAMPLES = """
    fastuq calibrate 'history/*.nc' --obs era5.zarr -o t2m.cal.nc
    fastuq calibrate flow.nc --obs obs.nc --score cqr --bounds 0 none -o flow.cal.nc
    fastuq calibrate past.nc --obs obs.nc --score-model gp --pool lat lon --features u.nc -o c.nc
    fastuq calibrate flow.nc --obs gauges.nc --alpha 0.5,0.1 --joint step -o joint.cal.nc
    fastuq calibrate 'history/*.nc' --obs era5.zarr --method adaptive -o daily.cal.nc
    """
    SECTIONS = (
        *(*INPUT, BANDS, OBSERVATIONS, PLACES, _CASES),
        *(_CALIBRATION, PREDICTORS, OUTPUT, RESOURCES),
    )

    method: str | None = _CALIBRATION.flag(
        "--method",
        "default: split for an ensemble or distribution, else epicscore if cases suffice",
        choices=("split", "epicscore", "adaptive"),
    )
    alpha: list[float] | None = _CALIBRATION.flag(
        "--alpha ALPHA",
        "the share of misses to allow (default 0.1); repeat it, or write 0.5,0.1, for several",
        action="extend",
        type=flags.levels,
    )
    score: str | None = _CALIBRATION.flag(
        "--score SCORE", "%(choices)s (default auto)", choices=_Offered("SCORES", "auto")
    )
    joint: Words = _CALIBRATION.flag("--joint DIM...", "dimensions to cover at once, such as step")
    bounds: _Limits = _CALIBRATION.flag(
        "--bounds LOW HIGH",
        "physical limits, such as 0 none; none none for no limits (default: the variable's)",
        type=flags.bound,
    )
    score_model: str | None = _CALIBRATION.flag(
        "--score-model MODEL",
        "epicscore's model of the score: %(choices)s (default linear)",
        choices=_Offered("MODELS"),
    )
    holdout: float | None = _CALIBRATION.flag(
        "--holdout N", "epicscore: the cases, or share, to hold out", type=flags.count_or_share
    )
    no_default_features: bool = _CALIBRATION.flag(
        "--no-default-features", "epicscore: only --feature"
    )
    seed: int | None = _CALIBRATION.flag(
        "--seed SEED", "epicscore: fixes the split and the fit (default 0)", type=int
    )
    no_own_mass: bool = _CALIBRATION.flag(
        "--no-own-mass",
        "with --posterior: leave each class's own probability out of its score, so that no set is "
        "empty",
    )
    step: float | None = _CALIBRATION.flag(
        "--step STEP", "adaptive: how fast thresholds move (default 0.1)", type=float
    )
    output: Path = OUTPUT.flag("-o --output CAL.nc", "the calibration", type=Path, required=True)
    overwrite = OUTPUT.flag("--overwrite", "replace CAL.nc if it exists")


class IntervalsOptions(ApplyingOptions):
    SUMMARY = "give calibrated intervals for a new forecast"
    EXAMPLES = """
    fastuq intervals today.grib --calibration t2m.cal.nc -o intervals.nc
    fastuq intervals 'runs/*.nc' --calibration t2m.cal.nc --features u.nc -o all.zarr --resume
    """
    SECTIONS = (*INPUT, BANDS, _CALIBRATION, PLACES, PREDICTORS, OUTPUT, RESOURCES)

    calibration: Path = _CALIBRATION.flag(
        "--calibration CAL.nc",
        "from `calibrate`, whose forecast flags it remembers",
        type=Path,
        required=True,
    )

    @property
    def further_inputs(self) -> list[str]:
        return [str(self.calibration)]


class UpdateOptions(Options):
    SUMMARY = "update an adaptive calibration, in place, with new observations"
    EXAMPLES = """
    fastuq update daily.cal.nc --issued intervals/2024-06-01.nc --obs obs/2024-06-02.nc
    fastuq update daily.cal.nc --issued 'intervals/*.nc' --obs 'obs/*.nc'
    """
    SECTIONS = (_FILES, OBSERVATIONS, WINDOWS, RESOURCES)
    threads = scheduler = None

    calibration: Path = _FILES.flag("CAL.nc", "from `calibrate --method adaptive`", type=Path)
    issued: list[str] = _FILES.flag(
        "--issued FILE...",
        "what `intervals` wrote; repeating an update changes nothing",
        required=True,
    )


class PlotOptions(Options):
    SUMMARY = "draw a result, or a diagnostic of a forecast"
    EXAMPLES = """
    fastuq plot uncertainty.nc -o maps.png
    fastuq plot crps.nc --select step=48h -o crps.png
    fastuq plot report.nc -o report.html
    fastuq plot report.nc -o scorecard.png
    fastuq plot report.nc --var rmse --select region=europe -o rmse.png
    fastuq plot predicted.nc -o probabilities.png
    fastuq plot intervals.nc --obs obs.nc -o coverage.png
    fastuq plot intervals.nc predicted.nc --obs obs.nc --select station=Oslo -o plume.png
    fastuq plot forecast.nc --obs obs.nc --kind rank -o ranks.png
    """
    SECTIONS = (_FILES, _PICTURE, READING, WINDOWS, OBSERVATIONS, PLACES, RESOURCES)
    threads = scheduler = None

    files = _FILES.flag("FILE...", "a command's output, or a forecast")
    field: str | None = _FILES.flag(
        "--var NAME", "a variable, or the prefix of a result such as t2m_crps"
    )
    select = _FILES.flag("--select NAME=LABELS...", "take a part; the rest is averaged")
    obs = OBSERVATIONS.flag("--obs FILE...", "the observations: paths, globs or URLs")
    output: Path = _PICTURE.flag(
        "-o --output PICTURE",
        ".png, .pdf or .svg; or .html, for a whole report as one page",
        type=Path,
        required=True,
    )
    overwrite: bool = _PICTURE.flag("--overwrite", "replace PICTURE if it exists")
    kind: str | None = _PICTURE.flag(
        "--kind",
        "default: what suits the file and the other flags",
        choices=(
            *("uncertainty", "map", "probability", "width", "coverage", "plume", "rank", "pit"),
            *("spread-skill", "retention", "scorecard", "scores", "reliability", "roc"),
        ),
    )
    alpha: float | None = _PICTURE.flag(
        "--alpha ALPHA", "the intervals' miscoverage, if the file does not state it", type=float
    )
    log: bool = _PICTURE.flag("--log", "with --kind map: a logarithmic colour scale")
    limits: list[float] | None = _PICTURE.flag(
        "--limits LOW HIGH",
        "with --kind map: the ends of the colour scale, so that two pictures can share it",
        type=float,
    )
    no_coastlines: bool = _PICTURE.flag("--no-coastlines", "draw none, though cartopy is installed")
    title: str | None = _PICTURE.flag("--title TITLE", "a title above the picture")


class BenchOptions(Options):
    SUMMARY = "measure throughput on this machine, on synthetic forecasts in memory"
    EXAMPLES = """
    fastuq bench
    fastuq bench --members 11 --dtype float64 --threads 4 --json
    """
    SECTIONS = (_TIMING,)

    points: int = _TIMING.flag(
        "--points N", "grid points (default: %(default)s)", type=int, default=200_000
    )
    members: int = _TIMING.flag(
        "--members N", "ensemble members (default: %(default)s)", type=int, default=50
    )
    dtype: Literal["float32", "float64"] = _TIMING.flag(
        "--dtype", "default: float32", choices=("float32", "float64"), default="float32"
    )
    threads = _TIMING.flag("--threads N", "threads to compare with one (default: all)", type=int)


COMMANDS: dict[str, type[Options]] = {
    "demo": DemoOptions,
    "info": InfoOptions,
    "decompose": DecomposeOptions,
    "score": ScoreOptions,
    "verify": VerifyOptions,
    "fit": FitOptions,
    "predict": PredictOptions,
    "calibrate": CalibrateOptions,
    "intervals": IntervalsOptions,
    "update": UpdateOptions,
    "plot": PlotOptions,
    "bench": BenchOptions,
}
"""In the order of --help. Each is run by the module of its name in commands/."""
