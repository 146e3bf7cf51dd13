"""`fastuq demo`: the whole pipeline on a synthetic forecast, with no download."""

from __future__ import annotations

import argparse
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastuq._cli.parser import new_command
from fastuq._cli.plot import prepare_drawing, save

if TYPE_CHECKING:
    import xarray as xr

_EXAMPLES = """
    fastuq demo
    fastuq demo -o /tmp/demo
"""
_MARK = "Synthetic data, made by fastuq demo"
_FILES = ("forecast.nc", "observations.nc", "uncertainty.nc", "intervals.nc", "demo.png")
_ALPHA = 0.1
_CALIBRATION_DAYS = 99
_SAVED_FORECAST_DAYS = 14


def add_parser(subparsers: Any) -> None:
    summary = "run the whole pipeline on a synthetic forecast"
    parser = new_command(subparsers, "demo", summary=summary, examples=_EXAMPLES, run=run)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        default="fastuq-demo",
        metavar="DIR",
        help="default %(default)s",
    )
    add("--overwrite", action="store_true", help="replace files in DIR that no demo wrote, too")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from fastuq._cli.synthetic import make_forecast

    paths = _claim(args.output, args.overwrite)
    prepare_drawing(paths["demo.png"])
    forecast, obs = make_forecast()
    sizes = " × ".join(f"{size} {dim}" for dim, size in forecast.sizes.items())
    print(f"A synthetic temperature forecast: {sizes}")
    uncertainty, speed = _decompose(forecast)
    intervals, skill = _calibrate(forecast, obs)

    recent = forecast.isel(time=slice(-_SAVED_FORECAST_DAYS, None))
    results = recent.to_dataset(), obs.to_dataset(), uncertainty, intervals
    for name, result in zip(_FILES, results, strict=False):
        _write(result, paths[name], args.command_line)
    _draw(uncertainty, intervals, obs, paths["demo.png"])
    print(f"\nWrote {', '.join(_FILES)} in {args.output}. Try next:")
    print(f"  fastuq info {shlex.quote(str(paths['forecast.nc']))}")
    print(f"  fastuq decompose {shlex.quote(str(paths['forecast.nc']))} --dim model -o u.nc")
    return {"output": str(args.output), **speed, **skill}


def _claim(folder: Path, overwrite: bool) -> dict[str, Path]:
    """The output paths. An earlier demo's files may go, since this run makes them again."""
    from fastuq._archive.destination import check_destination

    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        check_destination(folder / name, [], overwrite or _is_from_demo(folder / name))
    return {name: folder / name for name in _FILES}


def _is_from_demo(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK.encode() in file.read(1 << 25)


def _decompose(forecast: xr.DataArray) -> tuple[xr.Dataset, dict[str, float]]:
    import fastuq as fq
    from fastuq._engine.binding import active_isa
    from fastuq._engine.threads import resolve_threads

    began = time.perf_counter()
    result = fq.decompose(fq.Samples(forecast), dim="model")
    seconds = time.perf_counter() - began
    points = result.total.size
    means = {name: float(result[name].mean()) for name in ("total", "aleatoric", "epistemic")}
    print("\nUncertainty under the CRPS")
    print(
        "  mean total {total:.3f} K = aleatoric {aleatoric:.3f} + epistemic {epistemic:.3f}".format(
            **means
        )
    )
    print(
        f"  {points:,} points in {seconds:.2f} s: {points / seconds / 1e6:.2f} million points a "
        f"second ({active_isa()}, threads: {resolve_threads()})"
    )
    return result, {"points": points, "points_per_second": points / seconds, **means}


def _calibrate(forecast: xr.DataArray, obs: xr.DataArray) -> tuple[xr.Dataset, dict[str, float]]:
    """Calibrate on the first days, and check the intervals on the rest."""
    import numpy as np
    import xarray as xr

    import fastuq as fq

    pooled = forecast.stack(sample=("model", "member"), create_index=False)
    pooled = pooled.drop_vars(["model", "member"])
    past = pooled.isel(time=slice(_CALIBRATION_DAYS))
    future = pooled.isel(time=slice(_CALIBRATION_DAYS, None))
    calibrator = fq.conformal.Split("absolute", alpha=_ALPHA).fit(fq.Samples(past), obs, dim="time")
    intervals = calibrator.predict(fq.Samples(future))

    ends = np.quantile(future.values, [_ALPHA / 2, 1 - _ALPHA / 2], axis=-1)
    raw = xr.Dataset(
        {
            name: future[..., 0].copy(data=end)
            for name, end in zip(("lower", "upper"), ends, strict=True)
        }
    )
    print(f"\n{1 - _ALPHA:.0%} intervals, checked on {future.sizes['time']} days after calibration")
    summary: dict[str, float] = {}
    for key, label, band in (("raw_", "raw ensemble", raw), ("", "split conformal", intervals)):
        skill = fq.conformal.evaluate(band, obs, alpha=_ALPHA)
        coverage, width = float(skill.coverage), float(skill.width)
        print(f"  {label:15}  covers {coverage:.1%}, mean width {width:.2f} K")
        summary |= {f"{key}coverage": coverage, f"{key}width": width}
    return intervals, summary


def _write(result: xr.Dataset, path: Path, command: str) -> None:
    from fastuq._archive.cf import conform
    from fastuq._files import atomic_file, writing

    with atomic_file(path) as partial, writing(path):
        conform(result, result, _MARK, command).to_netcdf(partial, engine="netcdf4")


def _draw(uncertainty: xr.Dataset, intervals: xr.Dataset, obs: xr.DataArray, path: Path) -> None:
    import matplotlib.pyplot as plt

    import fastuq as fq

    figure, (top, bottom) = plt.subplots(2, 3, figsize=(13.5, 7), layout="constrained")
    fq.plot.uncertainty(uncertainty, axes=top)
    fq.plot.width(intervals, ax=bottom[0])
    skill = fq.conformal.evaluate(intervals, obs, alpha=_ALPHA, dim="time")
    fq.plot.coverage(skill, alpha=_ALPHA, ax=bottom[1])
    fq.plot.plume(intervals.sel(latitude=50, longitude=0), obs, ax=bottom[2])
    for ax in (*top, *bottom):
        ax.set_aspect("auto")
    figure.suptitle("Synthetic 2 m temperature: 4 models of 10 members", fontweight="bold")
    save(figure, path, dpi=100, metadata={"Title": _MARK})
