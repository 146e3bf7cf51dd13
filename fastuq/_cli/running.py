"""Claim a command's output, run its jobs into it, and say what was written."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from fastuq._cli.commands.info import label_text
from fastuq._cli.opening import input_paths, listed
from fastuq._cli.options import FieldOptions
from fastuq._cli.parser import Summary
from fastuq._io.writing.cf import conform
from fastuq._io.writing.destination import claim
from fastuq._io.writing.fingerprint import fingerprint
from fastuq._io.writing.job_output import JobOutput
from fastuq._io.writing.means import Averaging, model_dims
from fastuq._io.writing.sample import SeriesSample
from fastuq._io.writing.stream import Output, stream
from fastuq._labels.aliases import resolve_name
from fastuq._labels.frame import Frame
from fastuq._run.inputs import Input

# Flags that change no value, or that name files, which are fingerprinted themselves.
_INCIDENTAL = {
    *("command_line", "quiet", "json", "debug"),
    *("output", "overwrite", "resume", "memory", "threads", "scheduler"),
    *("files", "obs", "features", "calibration", "fit"),
}
_MOST_PRINTED = 48


@contextlib.contextmanager
def claimed_output(args: FieldOptions) -> Iterator[Output]:
    """The output of `flags.add_output`, checked and locked. Enter it before opening any input."""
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
    inputs = input_paths(args)
    with claim(path, inputs, overwrite=args.overwrite or args.resume) as destination:
        yield Output(destination, fingerprint(inputs, options) if is_zarr else None, args.resume)


def run_jobs(
    jobs: Sequence[JobOutput],
    source: xr.Dataset,
    title: str,
    output: Output,
    args: FieldOptions,
    samples: Sequence[SeriesSample | None] = (),
) -> Summary:
    """Write the jobs' fields, or their means. `source` is the input whose labels they have.

    `samples`, one for each job, are filled on the way.
    """
    parts = [
        replace(_as_written(job, source, args), sample=sample)
        for job, sample in itertools.zip_longest(jobs, samples)
    ]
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
        notes.append(f"{written.regions_skipped:,} regions were done before")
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


def mean_weights(args: FieldOptions) -> str | None:
    """--mean-weights, as `named_weights` takes it."""
    return None if args.mean_weights == "none" else "area"


def _as_written(output: JobOutput, source: xr.Dataset, args: FieldOptions) -> JobOutput:
    if not (names := args.mean_over):
        return output
    job, fields = output.job, output.fields
    dims = tuple(dict.fromkeys(str(resolve_name(fields, name)) for name in names))
    if unknown := [dim for dim in dims if dim not in job.cut_sizes]:
        raise ValueError(
            f"--mean-over {unknown[0]}: the result for {job.name} has no such dimension; "
            f"choose among {listed(job.cut_sizes)}"
        )
    kept = [str(dim) for dim in job.cut_sizes if dim not in dims]
    obs = job.inputs.get("obs")
    observed = obs.selection.sizes if isinstance(obs, Input) else None
    models = model_dims(Frame.of(fields), kept, observed)
    averaging = Averaging.of(fields, dims, source, mean_weights(args), models)
    return JobOutput(replace(job, whole=job.whole | set(models)), fields, averaging)
