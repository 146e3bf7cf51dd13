"""Run a command's jobs into its output, and say what was written."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

import xarray as xr

from fastuq._archive.cf import conform
from fastuq._archive.executors import Resources, open_executor
from fastuq._archive.jobs import RegionJob
from fastuq._archive.stream import Output, stream
from fastuq._cli.opening import input_paths, listed

# Flags that change no value, or that name files, which are fingerprinted themselves.
_INCIDENTAL = {
    *("run", "command_line", "quiet", "json", "debug"),
    *("output", "overwrite", "resume", "memory", "threads", "scheduler"),
    *("files", "obs", "features", "calibration"),
}


def resources(args: argparse.Namespace) -> Resources:
    return Resources(args.memory, args.threads, args.scheduler, not args.quiet)


def checked_output(args: argparse.Namespace) -> Output:
    """The output, if it may be written. Nothing has been opened yet."""
    options = {
        f"--{name.replace('_', '-')}": value
        for name, value in vars(args).items()
        if name not in _INCIDENTAL and value is not None
    }
    output = Output(args.output, input_paths(args), options, args.overwrite, args.resume)
    output.check()
    return output


def run_jobs(
    jobs: Sequence[RegionJob],
    source: xr.Dataset,
    title: str,
    output: Output,
    args: argparse.Namespace,
) -> dict[str, Any]:
    results = xr.merge(
        [job.template for job in jobs], compat="override", join="exact", combine_attrs="override"
    )
    template = conform(results, source, title, args.command_line)
    with open_executor(resources(args)) as executor:
        summary = stream(jobs, template, output, executor, resources(args))
    if summary.get("already_complete"):
        print(f"{output.path} is complete already")
        return summary
    notes = [f"{summary['points']:,} points"]
    notes += [
        f"{summary[kind]:,} {kind} input values" for kind in ("missing", "invalid") if summary[kind]
    ]
    if summary["undefined"]:
        notes.append(f"NaN at {summary['undefined']:,} points")
    if summary["regions_skipped"]:
        notes.append(f"{summary['regions_skipped']:,} regions were done before")
    print(f"wrote {output.path}: {listed(summary['variables'])} ({'; '.join(notes)})")
    return summary
