"""`fastuq update`: move an adaptive calibration when observations arrive."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from fastuq._cli import flags
from fastuq._cli.parser import new_command

_EXAMPLES = """
    fastuq update daily.cal.nc --issued intervals/2024-06-01.nc --obs obs/2024-06-02.nc
    fastuq update daily.cal.nc --issued 'intervals/*.nc' --obs 'obs/*.nc'
"""
# A job that runs for years would otherwise grow its history without end.
_HISTORY_LINES = 20


def add_parser(subparsers: Any) -> None:
    parser = new_command(
        subparsers,
        "update",
        summary="update an adaptive calibration, in place, with new observations",
        examples=_EXAMPLES,
        run=run,
    )
    parser.add_argument(
        "calibration", type=Path, metavar="CAL.nc", help="from `calibrate --method adaptive`"
    )
    parser.add_argument(
        "--issued",
        **flags.MANY,
        required=True,
        metavar="FILE",
        help="what `intervals` wrote; repeating an update changes nothing",
    )
    flags.add_observations(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from fastuq import conformal
    from fastuq._archive import cf
    from fastuq._cli import opening, stored_flags
    from fastuq._core import report
    from fastuq._files import exclusive
    from fastuq._reading import open_forecast, resolve_paths

    path = args.calibration.resolve()
    with exclusive(path):
        calibrator = conformal.load(path)
        if not isinstance(calibrator, conformal.Adaptive):
            raise ValueError(
                f"{args.calibration} is a fixed calibration ({type(calibrator).__name__}); "
                "only one from `calibrate --method adaptive` can be updated"
            )
        attrs = stored_flags.attributes(path)
        observed = stored_flags.flags_in(attrs).get("obs_var", "variable")
        (obs,) = opening.observed_variables(args, [observed])
        before, points = np.array(calibrator.thresholds), 0
        with report.collect() as tally:
            for file in resolve_paths(args.issued):
                points += _apply(calibrator, open_forecast(file, chunks=None), obs, file)
        after = np.asarray(calibrator.thresholds)
        moved = int(np.count_nonzero((before != after) & ~np.isnan(after)))
        lines = str(attrs.get("history", "")).splitlines()
        history = "\n".join(lines[:1] + lines[1:][-_HISTORY_LINES:])
        attrs |= cf.provenance("Conformal calibration", args.command_line, history)
        stored_flags.save(calibrator, path, attrs)
    for message in tally.messages():
        report.warn(message)
    print(f"updated {args.calibration}: {moved:,} of {after.size:,} thresholds moved")
    return {
        "output": str(args.calibration),
        "points": points,
        "thresholds_moved": moved,
        "missing": tally.missing.total(),
        "invalid": tally.invalid.total(),
    }


def _apply(calibrator: Any, issued: Any, obs: Any, file: str) -> int:
    """Update with one file of issued regions, and return its number of points."""
    names = [name for name in ("lower", "included") if name in issued.data_vars]
    if not names:
        raise ValueError(f"{file} holds no intervals; --issued takes what `intervals` wrote")
    try:
        calibrator.update(issued.load(), obs)
    except ValueError as error:
        raise ValueError(f"{file}: {error}; the calibration is unchanged") from error
    return int(issued[names[0]].size)
