"""`fastuq demo`: the whole pipeline on a synthetic forecast, with no download."""

import contextlib
import shlex
import time
from contextlib import AbstractContextManager
from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.figure import Figure

import fastuq as fq
from fastuq._cli import synthetic
from fastuq._cli.command_options import DemoOptions
from fastuq._cli.commands.plot import prepare_drawing, save
from fastuq._cli.options import Summary
from fastuq._engine.binding import active_isa
from fastuq._engine.threads import resolve_threads
from fastuq._io.writing.cf import conform
from fastuq._io.writing.destination import Destination, claim
from fastuq._io.writing.whole_file import write_netcdf

_MARK = "Synthetic data, made by fastuq demo"
_FILES = (
    *("forecast.nc", "observations.nc", "uncertainty.nc", "intervals.nc", "demo.png"),
    *("history.nc", "old.nc", "new.nc", "rain.csv"),  # For the tutorials.
)
_ALPHA = 0.1
_CALIBRATION_DAYS = 99
_SAVED_FORECAST_DAYS, _SAVED_HISTORY_DAYS = 14, 60


def run(args: DemoOptions) -> Summary:
    paths = {name: args.output / name for name in _FILES}
    with contextlib.ExitStack() as stack:
        args.output.mkdir(parents=True, exist_ok=True)
        rain = synthetic.make_rain().to_csv(index=False)
        outputs = {
            name: stack.enter_context(_claim(path, rain, args)) for name, path in paths.items()
        }
        prepare_drawing(paths["demo.png"])
        forecast, obs = synthetic.make_forecast()
        sizes = " × ".join(f"{size} {dim}" for dim, size in forecast.sizes.items())
        print(f"A synthetic temperature forecast: {sizes}")
        uncertainty, speed = _decompose(forecast)
        past, future = _pooled(forecast)
        intervals, skill = _calibrate(past, future, obs)
        frost, gain = _postprocess(past, future, obs)

        earlier = slice(-_SAVED_FORECAST_DAYS - _SAVED_HISTORY_DAYS, -_SAVED_FORECAST_DAYS)
        results = {
            "forecast": forecast.isel(time=slice(earlier.stop, None)).to_dataset(),
            "history": forecast.isel(time=earlier).to_dataset(),
            "observations": obs.to_dataset(),
            "uncertainty": uncertainty,
            "intervals": intervals,
            **{name: each.to_dataset() for name, each in synthetic.make_systems(obs).items()},
        }
        for name, result in results.items():
            write_netcdf(conform(result, result, _MARK, args.command_line), outputs[f"{name}.nc"])
        with outputs["rain.csv"].replacing() as partial:
            partial.write_text(rain, encoding="utf-8")
        save(_picture(uncertainty, frost, intervals, obs), outputs["demo.png"], 100, _MARK)
    print(f"\nWrote {', '.join(_FILES)} in {args.output}. Try next:")
    print(f"  cd {shlex.quote(str(args.output))}")
    print("  fastuq info forecast.nc")
    print("  fastuq verify --model old=old.nc --model new=new.nc --obs observations.nc")
    return {"output": str(args.output), **speed, **skill, **gain}


def _claim(path: Path, rain: str, args: DemoOptions) -> AbstractContextManager[Destination]:
    """An earlier demo's files may go, since this run makes them again."""
    held = path.read_bytes() if path.is_file() and path.stat().st_size < 1 << 26 else b""
    is_ours = _MARK.encode() in held or held == rain.encode()
    return claim(path, [], overwrite=args.overwrite or is_ours)


def _decompose(forecast: xr.DataArray) -> tuple[xr.Dataset, dict[str, float]]:
    began = time.perf_counter()
    result = fq.decompose(fq.Samples(forecast), dim="model")
    seconds = time.perf_counter() - began
    points = result.total.size
    means = {name: float(result[name].mean()) for name in ("total", "aleatoric", "epistemic")}
    print("\nUncertainty under the CRPS")
    total, aleatoric, epistemic = means.values()
    print(f"  mean total {total:.3f} K = aleatoric {aleatoric:.3f} + epistemic {epistemic:.3f}")
    print(
        f"  {points:,} points in {seconds:.2f} s: {points / seconds / 1e6:.2f} million points a "
        f"second ({active_isa()}, threads: {resolve_threads()})"
    )
    return result, {"points": points, "points_per_second": points / seconds, **means}


def _pooled(forecast: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """All the models' members as one ensemble: the days to learn from, and the days after them."""
    pooled = forecast.stack(sample=("model", "member"), create_index=False)
    pooled = pooled.drop_vars(["model", "member"])
    return pooled[:_CALIBRATION_DAYS], pooled[_CALIBRATION_DAYS:]


def _calibrate(
    past: xr.DataArray, future: xr.DataArray, obs: xr.DataArray
) -> tuple[xr.Dataset, dict[str, float]]:
    calibrator = fq.conformal.Split(alpha=_ALPHA).fit(fq.Samples(past), obs, dim="time")
    intervals = calibrator.predict(fq.Samples(future))
    assert isinstance(intervals, xr.Dataset)

    ends = fq.quantile(fq.Samples(future), [_ALPHA / 2, 1 - _ALPHA / 2]).drop_vars("quantile")
    raw = xr.Dataset({"lower": ends[0], "upper": ends[1]})
    print(f"\n{1 - _ALPHA:.0%} intervals, checked on {future.sizes['time']} days after calibration")
    summary: dict[str, float] = {}
    for key, label, band in (("raw_", "raw ensemble", raw), ("", "split conformal", intervals)):
        skill = fq.conformal.evaluate(band, obs, alpha=_ALPHA)
        coverage, width = float(skill.coverage), float(skill.width)
        print(f"  {label:15}  covers {coverage:.1%}, mean width {width:.2f} K")
        summary |= {f"{key}coverage": coverage, f"{key}width": width}
    return intervals, summary


def _postprocess(
    past: xr.DataArray, future: xr.DataArray, obs: xr.DataArray
) -> tuple[xr.DataArray, dict[str, float]]:
    """Fit a normal distribution at each point. Returns the first later day's chance of frost."""
    raw = fq.Samples(future)
    fitted = fq.postprocess.Emos().fit(fq.Samples(past), obs, dim="time").predict(raw)
    report = fq.verify({"raw": raw, "fitted": fitted}, obs, "crps")
    before, after = map(float, report["crps"])
    print("\nA normal distribution fitted at each point, checked on the same days")
    print(f"  mean CRPS {after:.3f} K, against the raw ensemble's {before:.3f} K")
    frost = fq.probability(fitted, event=["<0degC"]).isel(time=0, threshold=0)
    return frost, {"raw_crps": before, "crps": after}


def _picture(
    uncertainty: xr.Dataset, frost: xr.DataArray, intervals: xr.Dataset, obs: xr.DataArray
) -> Figure:
    figure, (top, bottom) = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
    brief = uncertainty.assign(total=uncertainty.total.assign_attrs(long_name="under the CRPS"))
    fq.plot.uncertainty(brief, axes=top)
    fq.plot.probability(frost, ax=bottom[0], title="Chance of frost")
    fq.plot.coverage(fq.conformal.evaluate(intervals, obs, dim=()), ax=bottom[1])
    fq.plot.plume(intervals.sel(latitude=50, longitude=0), obs, ax=bottom[2])
    for ax in (*top, *bottom):
        ax.set_aspect("auto")
    figure.suptitle("Synthetic 2 m temperature: 4 models of 10 members", fontweight="bold")
    return figure
