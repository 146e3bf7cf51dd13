"""`fastuq intervals`: apply a stored calibration to a new forecast."""

from __future__ import annotations

import argparse
import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fastuq._cli import flags
from fastuq._cli.parser import new_command

_EXAMPLES = """
    fastuq intervals today.grib --calibration t2m.cal.nc -o intervals.nc
    fastuq intervals 'runs/*.nc' --calibration t2m.cal.nc --features u.nc -o all.zarr --resume
"""
# Features, cutoffs and the point's share of the fitted model, in float64.
_SCRATCH_BYTES = 1500


def add_parser(subparsers: Any) -> None:
    parser = new_command(
        subparsers,
        "intervals",
        summary="give calibrated intervals for a new forecast",
        examples=_EXAMPLES,
        run=run,
    )
    flags.add_forecast(parser, conformal=True)
    parser.add_argument(
        "--calibration",
        type=Path,
        required=True,
        metavar="CAL.nc",
        help="from `calibrate`, whose forecast flags it remembers",
    )
    flags.add_predictors(parser)
    flags.add_output(parser, means=False)
    flags.add_resources(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from fastuq._archive.jobs import RegionJob
    from fastuq._cli import predictors, running, stored_flags

    output = running.checked_output(args)
    status = args.calibration.stat()
    version = (args.calibration.absolute(), status.st_mtime_ns, status.st_ino)
    calibrator = _load(*version)
    fitted = stored_flags.flags_in(stored_flags.attributes(args.calibration))
    stored_flags.recall(args, fitted)
    subject, arguments = predictors.open_subject(args, fitted)
    compute = functools.partial(_predict, version, arguments)
    # Points without labels are known by their position, which a region would lose.
    shared = {*subject.frame.coords, *calibrator.dims, *calibrator.pool}
    whole = frozenset(subject.own | {str(d) for d in subject.frame.sizes if d not in shared})
    job = RegionJob(
        subject.where,
        subject.inputs,
        compute,
        whole,
        needs_labels=True,
        scratch_bytes=_SCRATCH_BYTES * math.prod(subject.frame.sizes.get(dim, 1) for dim in whole),
    )
    return running.run_jobs([job], subject.source, "Conformal prediction regions", output, args)


def _predict(
    version: tuple[Path, int, int],
    arguments: Callable[[Mapping[str, Any]], dict[str, Any]],
    arrays: Mapping[str, Any],
    threads: int,
) -> Any:
    return _load(*version).predict(**arguments(arrays), threads=threads)


@functools.lru_cache(maxsize=1)
def _load(path: Path, modified: int, inode: int) -> Any:
    """Each process reads the calibration once. All of them must read the same one."""
    from fastuq import conformal
    from fastuq._reading.lazy_array import file_lock

    with file_lock():
        calibrator = conformal.load(path)
    if path.stat().st_mtime_ns != modified:
        raise OSError(f"{path} changed while it was in use; run the command again")
    return calibrator
