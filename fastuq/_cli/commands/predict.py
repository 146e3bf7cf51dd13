"""`fastuq predict`: calibrated distributions, quantiles and probabilities of a forecast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fastuq._cli import flags
from fastuq._cli.options import FieldOptions, Words
from fastuq._cli.parser import Commands, Summary, UsageError, new_command
from fastuq._labels.units import units_of
from fastuq._scores.compute.limits import Comparison
from fastuq._scores.events import Event, Events, is_event_text

if TYPE_CHECKING:
    import xarray as xr

    from fastuq._cli.forecast_inputs import OpenedForecast
    from fastuq._cli.input_files import InputFiles
    from fastuq._cli.products import Products
    from fastuq._io.writing.stream import Output

_EXAMPLES = """
    fastuq predict today.grib --fit rain.fit.nc --quantiles 0.1 0.5 0.9 --above 1mm 10mm -o rain.nc
    fastuq predict today.grib --fit t2m.fit.nc --event '<0degC' --uncertainty --members -o t2m.nc
    fastuq predict 'runs/*.nc' --fit t2m.fit.nc -o calibrated.zarr --resume
    fastuq predict today.grib --var tp --window 24h --event '>=1mm' -o raw_chances.nc
    fastuq predict --model a=a.nc --model b=b.nc --event terciles --climatology obs.nc -o blend.nc
"""


@dataclass(frozen=True, kw_only=True)
class PredictOptions(FieldOptions):
    fit: Path | None = None
    quantiles: Words = None
    event: Words = None
    above: Words = None
    below: Words = None
    uncertainty: bool = False
    members: bool = False
    seed: int | None = None
    each_refit: bool = False

    @property
    def further_inputs(self) -> list[str]:
        words = (*(self.event or ()), *(self.above or ()), *(self.below or ()))
        paths = [word for word in words if not _thresholds_in(word)]
        return paths if self.fit is None else [*paths, str(self.fit)]


def add_parser(subparsers: Commands) -> None:
    parser = new_command(
        subparsers,
        "predict",
        summary="give calibrated distributions, quantiles and probabilities for a forecast",
        examples=_EXAMPLES,
        run=run,
        options=PredictOptions,
    )
    flags.add_forecast(parser, fitted=True)
    add = parser.add_argument
    add(
        "--fit",
        type=Path,
        metavar="FIT.nc",
        help="from `fit`, whose forecast flags it remembers. Without it, the forecast is taken as "
        "it is, and several models as their mixture",
    )
    add("--weights", metavar="W", help="without --fit: the models' weights, such as 2,1")
    flags.add_predictors(parser, conformal=False)
    add = parser.add_argument_group("what to write besides the parameters").add_argument
    add("--quantiles", **flags.MANY, metavar="P", help="quantiles at these levels, as 0.1 0.5 0.9")
    add(
        "--event",
        **flags.MANY,
        metavar="EVENT",
        help="the probabilities of events: '>=1mm', '<0degC', '>=1mm and <10mm'; a level of the "
        "--climatology, as '>p90' or terciles; or a file of thresholds to exceed",
    )
    add("--above", **flags.MANY, metavar="X", help="as --event, for more than X, such as 10mm")
    add("--below", **flags.MANY, metavar="X", help="as --event, for less than X, such as 0degC")
    add(
        "--uncertainty",
        action="store_true",
        help="the total, aleatoric and epistemic CRPS uncertainty, from the fit's refits",
    )
    add("--members", action="store_true", help="calibrated members in the raw members' rank order")
    add("--seed", type=int, help="with --members: breaks ties among raw members (default 0)")
    add(
        "--each-refit",
        action="store_true",
        help="write each refit's parameters in place of the fit's, for `decompose` under any "
        "rule; with --estimator bma --unbiased that gives what --uncertainty does",
    )
    flags.add_observations(parser, required=False, as_climatology=True)
    flags.add_output(parser, means=False)
    flags.add_resources(parser)


def run(args: PredictOptions) -> Summary:
    from fastuq._cli import running

    if args.seed is not None and not args.members:
        raise UsageError("--seed goes with --members")
    if args.fit and args.weights:
        raise UsageError("--weights mixes models, so it goes with a `predict` without --fit")
    if not args.fit:
        for flag in ("uncertainty", "members", "each_refit", "groups", "feature", "features"):
            if getattr(args, flag):
                raise UsageError(f"--{flag.replace('_', '-')} goes with --fit")
        if not (args.quantiles or args.event or args.above or args.below):
            raise UsageError("give --fit, or else say what to write, with --event or --quantiles")
    _levels(args)
    with running.claimed_output(args) as output:
        return write_predictions(args, output)


def write_predictions(args: PredictOptions, output: Output) -> Summary:
    from fastuq._cli import applying, forecast_inputs, running
    from fastuq._cli.input_files import InputFiles
    from fastuq.postprocess import load

    if args.fit is not None:
        fit = applying.SavedModel(args, output, args.fit, load)
        found = [each.forecast for each in fit.opened]
        jobs = [
            fit.job(opened, products.of_fit, products.scratch_bytes)
            for opened, products in zip(fit.opened, _products(args, found, fit.files), strict=True)
        ]
        return fit.write(jobs, "Calibrated forecast distributions") | fit.files.print_pairs()
    files = InputFiles(args)
    found = forecast_inputs.find_forecasts(args, files.each())
    weights = None if args.weights is None else flags.numbers([args.weights])
    if args.weights is not None and weights is None:
        raise UsageError(f"--weights takes numbers, such as 2,1, not {args.weights}")
    jobs = [
        applying.unfitted_job(forecast, products, weights)
        for forecast, products in zip(found, _products(args, found, files), strict=True)
    ]
    summary = running.run_jobs(jobs, found[0].source, "Forecast products", output, args)
    return summary | files.print_pairs()


def _products(
    args: PredictOptions, forecasts: Sequence[OpenedForecast], files: InputFiles
) -> list[Products]:
    from fastuq._cli.forecast_inputs import observations_of
    from fastuq._cli.products import Products

    asked: list[tuple[str, Words, Comparison, str]] = [
        ("probability", args.event, ">", "threshold_event" if args.above else "threshold"),
        ("probability_above", args.above, ">", "threshold"),
        ("probability_below", args.below, "<", "threshold_below"),
    ]
    names, found = [each.name for each in forecasts], []
    # A coordinate of thresholds states units, so variables in other units cannot share it.
    apart = len({units_of(each.quantity) for each in forecasts}) > 1
    for forecast in forecasts:
        name = forecast.name
        events = {
            key: (_events(words, comparison, name, names, files), f"{name}_" * apart + dim)
            for key, words, comparison, dim in asked
            if words
        }
        found.append((name, events))
    has_levels = any(each.levels for _, events in found for each, _ in events.values())
    if args.obs and not (has_levels or args.at_sites or args.regrid):
        raise UsageError("--climatology goes with an event such as '>p90' or terciles")
    climates: Sequence[xr.DataArray | None] = [None] * len(found)
    if has_levels and args.obs:  # WeatherBench 2 keeps `t2m_quantile` beside the mean `t2m`.
        climates = observations_of(forecasts, files, [f"{name}_quantile" for name in names])
    further = args.uncertainty, args.members, args.seed or 0, args.each_refit
    return [
        Products(name, _levels(args), events, climate, *further)
        for (name, events), climate in zip(found, climates, strict=True)
    ]


def _events(
    words: Sequence[str], comparison: Comparison, name: str, names: list[str], files: InputFiles
) -> Events:
    """The events of one flag for the variable `name`. Bare numbers are put in rising order."""
    if (numbers := flags.numbers(words)) is not None:
        return Events.parse(sorted(set(numbers)), comparison)
    items: list[Event] = []
    for word in dict.fromkeys(words):
        given = _thresholds_in(word) or files.threshold(word)
        items += Events.parse(given, comparison, name, names).items
    return Events(tuple(items), listed=True)


def _thresholds_in(word: str) -> list[str]:
    """The events of a word such as `1mm,10mm`, or none if it names a file."""
    if "://" in word or Path(word).exists():
        return []
    if not all(map(is_event_text, word.split(","))):
        raise UsageError(f"{word!r} is no file, and no event such as 10, 1mm or '<0degC'")
    return word.split(",")


def _levels(args: PredictOptions) -> list[float]:
    levels = flags.numbers(args.quantiles or [])
    if levels is None or not all(0 < level < 1 for level in levels):
        given = " ".join(args.quantiles or [])
        raise UsageError(f"--quantiles takes levels between 0 and 1, as 0.9, not {given}")
    return sorted(set(levels))
