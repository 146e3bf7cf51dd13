"""`fastuq update`: move an adaptive calibration when observations arrive."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import xarray as xr

from fastuq import conformal
from fastuq._base import messages
from fastuq._cli import stored_flags
from fastuq._cli.command_options import UpdateOptions
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Summary
from fastuq._cli.relabelling import Relabelled
from fastuq._io.paths import resolve_paths
from fastuq._io.reading.dataset import open_fields
from fastuq._io.writing import cf, destination
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Gather
from fastuq._run.bind import Bound
from fastuq._run.job import Input, Job, Resources
from fastuq._run.passes import in_one_block, open_pass
from fastuq.conformal import Adaptive
from fastuq.conformal._prediction_sets import FIELDS, LEVEL, PIECE, by_variable

# A job that runs for years would otherwise grow its history without end.
_HISTORY_LINES = 20
# For each point and level: how its region fared, and the numbers that find its threshold.
_SCRATCH_BYTES = 250


def run(args: UpdateOptions) -> Summary:
    if not (path := args.calibration.resolve()).is_file():
        raise FileNotFoundError(f"{args.calibration}: no such file")
    files = resolve_paths(args.issued)
    with destination.claim(
        path, [*files, *resolve_paths(args.obs or ())], overwrite=True
    ) as claimed:
        claimed.watch(path)  # Python's `save` and `cp` take no lock.
        calibrator = conformal.load(path)
        if not isinstance(calibrator, conformal.Adaptive):
            raise ValueError(
                f"{args.calibration} is a fixed calibration ({type(calibrator).__name__}); "
                "only one from `calibrate --method adaptive` can be updated"
            )
        attrs = stored_flags.attributes(path)
        parts = calibrator.variables or {None: calibrator}
        issued = _issued(files, list(parts))
        fitted = stored_flags.flags_in(attrs, calibrator)
        args = stored_flags.recall(args, fitted)
        inputs = InputFiles(args)
        quantities = {
            str(variable or fitted.get("forecast_var") or "the intervals"): xr.DataArray(
                attrs={"units": parts[variable]._domain.units}
            )
            for variable in issued
        }
        observed = inputs.observed(quantities, stored_flags.observed_names(fitted, [*issued]))
        points = moved = thresholds = skipped = 0
        with messages.collect() as tally:
            for (variable, own), obs in zip(issued.items(), observed, strict=True):
                part = parts[variable]
                before = part._state["threshold"]
                skipped = max(skipped, _update(part, own, obs, args))
                points += sum(
                    sets["lower" if "lower" in sets else "included"].size for sets in own.values()
                )
                after = part._state["threshold"]
                moved += int(np.count_nonzero((before != after) & ~np.isnan(after)))
                thresholds += after.size
        lines = attrs.get("history", "").splitlines()
        history = "\n".join(lines[:1] + lines[1:][-_HISTORY_LINES:])
        attrs |= cf.provenance(calibrator._FORMAT.title, args.command_line, history)
        stored_flags.save(calibrator, claimed, attrs)
    for message in tally.messages():
        messages.warn(message)
    note = f"; skipped {skipped:,} date(s) within the period of the fit" if skipped else ""
    print(f"updated {args.calibration}: {moved:,} of {thresholds:,} thresholds moved{note}")
    return {
        **inputs.print_pairs(),
        "output": str(args.calibration),
        "points": points,
        "thresholds_moved": moved,
        "dates_skipped": skipped,
        "missing": int((tally.missing + tally.left_out).total()),
        "invalid": tally.invalid.total(),
    }


def _issued(
    files: Sequence[str], variables: Sequence[Hashable]
) -> dict[Hashable, dict[str, xr.Dataset]]:
    """The unread prediction sets, by variable and then by file. A file may lack some variables.

    `variables` is [None] for a calibration of one variable, whose fields name none.
    """
    found: dict[Hashable, dict[str, xr.Dataset]] = {variable: {} for variable in variables}
    for file in files:
        fields = open_fields(file)
        held = by_variable(fields)
        if {"lower", "included"} & set(fields):
            held[None] = fields
        if not held.keys() & found.keys():
            of = "" if variables == [None] else f" of {' or '.join(map(str, variables))}"
            form = ", as .nc or .zarr" if file.endswith(".csv") else ""
            raise ValueError(
                f"{file} holds no intervals{of}; --issued takes what `intervals` wrote{form}"
            )
        for variable in held.keys() & found.keys():
            found[variable][file] = held[variable]
    return {variable: sets for variable, sets in found.items() if sets}


def _update(
    calibrator: Adaptive, issued: dict[str, xr.Dataset], obs: xr.DataArray, args: UpdateOptions
) -> int:
    """Update one variable's calibrator with each file's sets, and count the skipped dates."""
    begun: list[str] = []

    def parts() -> Iterator[tuple[xr.Dataset, xr.DataArray]]:
        for file, sets in issued.items():
            begun.append(file)
            yield from _regions(calibrator, sets, file, obs, args)

    try:
        return calibrator._update_in_parts(parts())
    except ValueError as error:
        raise ValueError(f"{begun[-1]}: {error}; the calibration is unchanged") from error


def _regions(
    calibrator: Adaptive, issued: xr.Dataset, file: str, obs: xr.DataArray, args: UpdateOptions
) -> Iterator[tuple[xr.Dataset, xr.DataArray]]:
    """A file's prediction sets with their observations, in parts that fit in --memory.

    Each point meets its cases in the order of time, and a part holds whole pools.
    """
    (case,) = calibrator.dims
    if case in issued.indexes and not issued.indexes[case].is_monotonic_increasing:
        issued = issued.sortby(case)
    fields = {name: issued[name] for name in FIELDS if name in issued}
    first = next(iter(fields.values()))
    classes = set(first.dims) - set(fields.get("defined", first).dims)
    own = {LEVEL, PIECE, *classes} & set(first.dims)
    inputs = {name: Input(Gather(each.variable), first.dims, each) for name, each in fields.items()}
    bound = Bound(Frame.of(first, own), title=file)
    inputs["obs"] = bound.matched_obs(obs, f"the observed {obs.name!r}").with_axes(first.dims)
    if not first.size:
        return
    # Points without labels are known by their position, which a region would lose.
    unlabelled = {dim for dim in first.dims if dim not in first.coords}
    whole = frozenset(own | unlabelled | (set(calibrator.pool) & set(first.dims)))
    work = Relabelled.of(lambda arrays, _: dict(arrays), inputs, Frame.of(first), fields)
    job = Job(work, inputs, first.sizes, whole, scratch_bytes=_SCRATCH_BYTES, name="it")
    with open_pass(job, Resources(threads=1, memory=args.memory)) as regions:
        for _, loaded in regions.run(in_one_block, job, 1):
            observed = loaded.pop("obs")
            yield xr.Dataset(loaded), observed
