"""Claim a command's output, run its jobs into it, and say what was written."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
import xarray as xr

from fastuq._cli.opening import input_paths, label_text, listed
from fastuq._cli.options import FieldOptions, Summary
from fastuq._io.writing.cf import conform
from fastuq._io.writing.destination import Destination, claim
from fastuq._io.writing.job_output import JobOutput
from fastuq._io.writing.means import Averaging, model_dims
from fastuq._io.writing.stream import stream
from fastuq._labels.arguments import resolve_name
from fastuq._labels.frame import Frame
from fastuq._run.job import Input

# Flags that change no value, or that name files, which are fingerprinted themselves.
_INCIDENTAL = {
    *("command_line", "quiet", "json", "debug"),
    *("output", "overwrite", "resume", "memory", "threads", "scheduler"),
    *("files", "obs", "features", "calibration", "fit"),
}
_MOST_PRINTED = 48


def claimed_output(args: FieldOptions) -> AbstractContextManager[Destination]:
    """The output of -o, checked and locked. Enter it before opening any input."""
    path, is_zarr = args.output, args.output.suffix == ".zarr"
    if path.suffix not in (".nc", ".zarr", ".csv"):
        raise ValueError(f"{path}: the output's name must end in .nc, .zarr or .csv")
    if args.resume and not is_zarr:
        raise ValueError(
            f"{path}: --resume needs a .zarr output; other files appear whole or not at all"
        )
    options = {
        f"--{name.replace('_', '-')}": value
        for name, value in vars(args).items()
        if name not in _INCIDENTAL and value is not None
    }
    options.setdefault("--fair", True)  # The store's format always records it.
    recorded, inputs = options if is_zarr else None, input_paths(args)
    return claim(path, inputs, overwrite=args.overwrite, resume=args.resume, options=recorded)


def run_jobs(
    jobs: Sequence[JobOutput],
    source: xr.Dataset,
    title: str,
    output: Destination,
    args: FieldOptions,
) -> Summary:
    """Write the jobs' fields, or their means. `source` is the input whose labels they have."""
    parts = [_averaged(job, source, args) if args.mean_over else job for job in jobs]
    results = xr.merge(
        [part.template for part in parts], compat="override", join="exact", combine_attrs="override"
    )
    template = conform(results, source, title, args.command_line)
    sizes = [field.size for field in template.data_vars.variables.values()]
    few = bool(args.mean_over) and sum(sizes) <= _MOST_PRINTED
    written = stream(parts, template, output, args.resources, keep=few)
    if written is None:
        print(f"{output.path} is complete already")
        return {"output": str(output.path), "already_complete": True, "regions_done": 0}
    counts, variables = written.counts, [str(name) for name in template.data_vars]
    inputs = {"missing": counts.tally.missing.total(), "invalid": counts.tally.invalid.total()}
    notes = [f"{counts.points:,} points"]
    notes += [
        f"{number:,} {kind} input value{'s' * (number > 1)}"
        for kind, number in inputs.items()
        if number
    ]
    if counts.undefined:
        notes.append(f"NaN at {counts.undefined:,} point{'s' * (counts.undefined > 1)}")
    if counts.unshared:
        notes.append(f"{counts.unshared:,} results left out, where another model has none")
        inputs["unshared"] = counts.unshared
    if written.regions_skipped:
        notes.append(f"{written.regions_skipped:,} batches were done before")
    print(f"wrote {output.path}: {listed(variables)} ({'; '.join(notes)})")
    means = {} if written.values is None else {"means": _print_means(written.values, parts)}
    return {
        "output": str(output.path),
        "variables": variables,
        "points": counts.points,
        "undefined": counts.undefined,
        "regions_done": written.regions_done,
        "regions_skipped": written.regions_skipped,
        **inputs,
        **means,
    }


def _print_means(means: xr.Dataset, parts: Sequence[JobOutput]) -> list[Summary]:
    """Print a line for each mean, and return the same as records."""
    records: list[Summary] = []
    for name, count in (pair for p in parts if p.averaging for pair in p.averaging.counts.items()):
        field = means[name]
        for index in np.ndindex(field.shape):
            at = {
                str(dim): label_text(field[dim].values[position])
                for dim, position in zip(field.dims, index, strict=True)
            }
            mean, terms = field.values[index], means[count].values[index]
            records.append({"variable": name, "at": at, "mean": mean, "count": terms})
            where = "".join(f", {dim} {label}" for dim, label in at.items())
            units = "" if field.attrs.get("units", "1") == "1" else f" {field.attrs['units']}"
            print(f"  {name}{where}: {mean:.6g}{units} (mean of {terms:,})")
    return records


def _averaged(output: JobOutput, source: xr.Dataset, args: FieldOptions) -> JobOutput:
    job, fields = output.job, output.fields
    dims = tuple(dict.fromkeys(str(resolve_name(fields, name)) for name in args.mean_over or ()))
    if unknown := [dim for dim in dims if dim not in job.cut_sizes]:
        raise ValueError(
            f"--mean-over {unknown[0]}: the result for {job.name} has no such dimension; "
            f"choose among {listed(job.cut_sizes)}"
        )
    kept = [str(dim) for dim in job.cut_sizes if dim not in dims]
    obs = job.inputs.get("obs")
    observed = obs.selection.sizes if isinstance(obs, Input) else None
    models = model_dims(Frame.of(fields), kept, observed)
    averaging = Averaging.of(fields, dims, source, args.weighting, models)
    return replace(output, job=replace(job, whole=job.whole | set(models)), averaging=averaging)
