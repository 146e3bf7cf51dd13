"""`fastuq predict`: calibrated distributions, quantiles and probabilities of a forecast."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import xarray as xr

from fastuq._cli import applying, flags, running
from fastuq._cli.command_options import PredictOptions
from fastuq._cli.forecast_inputs import OpenedForecast, find_forecasts, observations_of
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Summary, UsageError, Words
from fastuq._cli.relabelling import Relabelled
from fastuq._io.writing.destination import Destination
from fastuq._io.writing.job_output import JobOutput
from fastuq._labels.units import units_of
from fastuq._run.bind import MEMBER, bind
from fastuq._scores.compute.limits import Comparison
from fastuq._scores.events import THRESHOLD, Event, Events
from fastuq._scores.forecasts import Forecast, Samples
from fastuq._scores.forecasts.forecast import Blueprint
from fastuq._scores.forecasts.stored import to_dataset
from fastuq._scores.verbs.probabilities import probability, quantile
from fastuq._scores.verbs.public import decompose
from fastuq._scores.verbs.request import checked
from fastuq.postprocess import Emos, couple, load
from fastuq.postprocess._emos import REFIT_DIM

# The temporaries of one point: for each version of its fit, for each coupled member, for each
# event, for the past observations that give levels of the climate, and for each mixed member.
_VERSION_BYTES, _MEMBER_BYTES, _EVENT_BYTES, _CLIMATE_BYTES, _MIXING_BYTES = 120, 100, 48, 1500, 40


def run(args: PredictOptions) -> Summary:
    of_a_fit = ("uncertainty", "members", "each_refit", "groups", "feature", "features")
    args.check_goes_with(seed="members", **dict.fromkeys(of_a_fit, "fit"))
    if args.fit and args.weights:
        raise UsageError("--weights mixes models, so it goes with a `predict` without --fit")
    if args.weights is not None and flags.numbers([args.weights]) is None:
        raise UsageError(f"--weights takes numbers, such as 2,1, not {args.weights}")
    if not args.given("fit", "quantiles", "event", "above", "below"):
        raise UsageError("give --fit, or else say what to write, with --event or --quantiles")
    levels = flags.numbers(args.quantiles or [])
    if levels is None or not all(0 < level < 1 for level in levels):
        given = " ".join(args.quantiles or [])
        raise UsageError(f"--quantiles takes levels between 0 and 1, as 0.9, not {given}")
    with running.claimed_output(args) as output:
        return write_predictions(args, output)


def write_predictions(args: PredictOptions, output: Destination) -> Summary:
    if args.fit is None:
        files, title = InputFiles(args), "Forecast products"
        found = find_forecasts(args, files.each())
        jobs = list(map(_unfitted_job, found, _products(args, found, files)))
    else:
        fit = applying.SavedModel(args, output, args.fit, load)
        files, title = fit.files, "Calibrated forecast distributions"
        found = [each.forecast for each in fit.opened]
        jobs = [
            fit.job(opened, products.of_fit, products.scratch_bytes)
            for opened, products in zip(fit.opened, _products(args, found, files), strict=True)
        ]
    return running.run_jobs(jobs, found[0].source, title, output, args) | files.print_pairs()


def _products(
    args: PredictOptions, forecasts: Sequence[OpenedForecast], files: InputFiles
) -> list[_Products]:
    asked: list[tuple[str, Words, Comparison, str]] = [
        ("event", args.event, ">", "threshold_event" if args.above else "threshold"),
        ("above", args.above, ">", "threshold"),
        ("below", args.below, "<", "threshold_below"),
    ]
    names, found = [each.name for each in forecasts], []
    # A coordinate of thresholds states units, so variables in other units cannot share it.
    apart = len({units_of(each.quantity) for each in forecasts}) > 1
    for name in names:
        events = {
            key: (_events(words, comparison, name, names, files), f"{name}_" * apart + dim)
            for key, words, comparison, dim in asked
            if words
        }
        found.append(_Products(name, args, events))
    has_levels = any(events.levels for each in found for events, _ in each.events.values())
    if args.obs and not (has_levels or args.at_sites or args.regrid):
        raise UsageError("--climatology goes with an event such as '>p90' or terciles")
    if not (has_levels and args.obs):
        return found
    # WeatherBench 2 keeps `t2m_quantile` beside the mean `t2m`.
    climates = observations_of(forecasts, files, [f"{name}_quantile" for name in names])
    return [each._replace(climatology=own) for each, own in zip(found, climates, strict=True)]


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


def _unfitted_job(forecast: OpenedForecast, products: _Products) -> JobOutput:
    """The products of a forecast as it is. Its models, in files or along `model`, are mixed."""
    bound = bind([checked(each, name)._for_binding(name) for name, each in forecast.models.items()])
    blueprints = [cast(Blueprint, each.given.blueprint) for each in bound.forecasts]
    inputs = {
        f"{number}.{key}": array
        for number, each in enumerate(bound.forecasts)
        for key, array in each.inputs.items()
    }
    dim = "model" if len(blueprints) == 1 and "model" in bound.sizes else None
    mixing = functools.partial(products.of_models, blueprints, dim)
    work = Relabelled.of(mixing, inputs, bound.frame, inputs, MEMBER)
    values = sum(array.shape[-1] if MEMBER in array.order else 1 for array in inputs.values())
    scratch = products.scratch_bytes(None) + _MIXING_BYTES * values
    return applying.job_output(work, inputs, bound, bound.frame.coords.keys() - {dim}, scratch)


class _Products(NamedTuple):
    """What to make of the variable `name`, in any batch. Fields of thresholds stay unread here."""

    name: str
    args: PredictOptions
    events: Mapping[str, tuple[Events, str]]
    """By the argument of `probability` that takes them, events and the name of their dimension."""
    climatology: xr.DataArray | None = None

    def scratch_bytes(self, model: Emos | None) -> int:
        """What one point needs, besides the inputs and the fields."""
        args, needed = self.args, _CLIMATE_BYTES * (self.climatology is not None)
        needed += _EVENT_BYTES * sum(len(events) for events, _ in self.events.values())
        if model is not None:
            needed += _VERSION_BYTES * (1 + model.refits * (args.uncertainty or args.each_refit))
            needed += _MEMBER_BYTES * (model._domain.members or 0) * args.members
        return needed

    def of_models(
        self,
        blueprints: Sequence[Blueprint],
        dim: str | None,
        arrays: applying.Arrays,
        threads: int | None,
    ) -> xr.Dataset:
        """The quantiles and probabilities of uncalibrated models, mixed."""
        models = [applying.rebuilt(b, arrays, MEMBER, f"{n}.") for n, b in enumerate(blueprints)]
        return self._of_forecast(models if models[1:] else models[0], threads, dim)

    def of_fit(
        self,
        model: Emos,
        *,
        forecast: Forecast | xr.DataArray,
        groups: xr.DataArray | None,
        features: Mapping[str, xr.DataArray] | None = None,
        threads: int,
    ) -> xr.Dataset:
        """The calibrated distribution, and all that is made of it."""
        calibrated = stored = model.predict(
            forecast, groups=groups, features=features, threads=threads
        )
        args, fields = self.args, dict[str, xr.DataArray]()
        if args.uncertainty or args.each_refit:
            refits = model.predict_refits(
                forecast, groups=groups, features=features, threads=threads
            )
            stored = refits if args.each_refit else stored
        if args.uncertainty:
            fields |= decompose(refits, REFIT_DIM, estimator="bma", unbiased=True, threads=threads)
        if args.members:
            if not isinstance(forecast, Samples):
                raise ValueError("--members needs a raw ensemble, whose rank order it follows")
            coupled = couple(calibrated, forecast, seed=args.seed or 0, threads=threads)
            fields["members"] = coupled.values
        named = {f"{self.name}_{key}": each for key, each in fields.items()}
        products = self._of_forecast(calibrated, threads)
        return to_dataset(stored, self.name).assign({**products, **named})

    def _of_forecast(
        self, forecast: Forecast | Sequence[Forecast], threads: int | None, dim: str | None = None
    ) -> xr.Dataset:
        """Quantiles and probabilities. Models in a list, or along `dim`, are mixed."""
        args, fields = self.args, {}
        weights = None if args.weights is None else flags.numbers([args.weights])
        if levels := sorted(set(flags.numbers(args.quantiles or []) or ())):
            found = quantile(forecast, levels, dim=dim, weights=weights, threads=threads)
            fields[f"{self.name}_quantile"] = found
        for key, (events, along) in self.events.items():
            name = f"{self.name}_probability" + ("" if key == "event" else f"_{key}")
            fields[name] = probability(  # type: ignore[misc, call-overload]
                forecast,
                **{key: events},
                climatology=self.climatology,
                dim=dim,
                weights=weights,
                threads=threads,
            ).rename({THRESHOLD: along})
        return xr.Dataset(fields)
