"""`fastuq predict`: calibrated distributions, quantiles and probabilities of a forecast."""

from collections.abc import Sequence

import xarray as xr

from fastuq._cli import applying, flags, running
from fastuq._cli.command_options import PredictOptions
from fastuq._cli.forecast_inputs import OpenedForecast, find_forecasts, observations_of
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Summary, UsageError, Words
from fastuq._cli.products import Products
from fastuq._io.writing.destination import Destination
from fastuq._labels.units import units_of
from fastuq._scores.compute.limits import Comparison
from fastuq._scores.events import Event, Events
from fastuq.postprocess import load


def run(args: PredictOptions) -> Summary:
    args.check_goes_with(seed="members")
    if args.fit and args.weights:
        raise UsageError("--weights mixes models, so it goes with a `predict` without --fit")
    of_a_fit = ("uncertainty", "members", "each_refit", "groups", "feature", "features")
    args.check_goes_with(**dict.fromkeys(of_a_fit, "fit"))
    if not args.given("fit", "quantiles", "event", "above", "below"):
        raise UsageError("give --fit, or else say what to write, with --event or --quantiles")
    _levels(args)
    with running.claimed_output(args) as output:
        return write_predictions(args, output)


def write_predictions(args: PredictOptions, output: Destination) -> Summary:
    if args.fit is not None:
        fit = applying.SavedModel(args, output, args.fit, load)
        found = [each.forecast for each in fit.opened]
        jobs = [
            fit.job(opened, products.of_fit, products.scratch_bytes)
            for opened, products in zip(fit.opened, _products(args, found, fit.files), strict=True)
        ]
        return fit.write(jobs, "Calibrated forecast distributions") | fit.files.print_pairs()
    files = InputFiles(args)
    found = find_forecasts(args, files.each())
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
        given = flags.events_in(word) or files.threshold(word)
        items += Events.parse(given, comparison, name, names).items
    return Events(tuple(items), listed=True)


def _levels(args: PredictOptions) -> list[float]:
    levels = flags.numbers(args.quantiles or [])
    if levels is None or not all(0 < level < 1 for level in levels):
        given = " ".join(args.quantiles or [])
        raise UsageError(f"--quantiles takes levels between 0 and 1, as 0.9, not {given}")
    return sorted(set(levels))
