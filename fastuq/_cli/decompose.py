"""`fastuq decompose`: total, aleatoric and epistemic uncertainty fields."""

from __future__ import annotations

import argparse
from typing import Any

from fastuq._cli import flags
from fastuq._cli.parser import UsageError, new_command

_EXAMPLES = """
    fastuq decompose ecmwf.nc gefs.nc --dim model -o u.nc
    fastuq decompose --model ecmwf='ecmwf/*.grib' --model gefs='gefs/*.nc' -o u.zarr --resume
    fastuq decompose nets.nc --mu mean --sigma sd --dim network --rule crps,log -o u.nc
    fastuq decompose 'runs/*.nc' --lagged 3 --mean-over time -o u.nc
    fastuq decompose a.nc b.nc --vector-vars u10 v10 --rule energy -o wind.nc
"""


def add_parser(subparsers: Any) -> None:
    parser = new_command(
        subparsers,
        "decompose",
        summary="split uncertainty into aleatoric and epistemic fields",
        examples=_EXAMPLES,
        run=run,
    )
    flags.add_forecast(parser)
    add = parser.add_argument_group("the decomposition").add_argument
    add(
        "--dim",
        help="the dimension of models (default model); if the files lack it, each is one model",
    )
    add("--lagged", type=flags.count, metavar="N", help="take the last N starts as the models")
    add("--estimator", choices=("pairwise", "bma"), default="pairwise", help="default pairwise")
    add(
        "--weights", metavar="W", help="the models' weights: numbers like 2,1, or a variable's name"
    )
    add("--unbiased", action="store_true", help="treat the models as draws from all models")
    flags.add_rule(parser)
    flags.add_output(parser)
    flags.add_resources(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from fastuq._cli import forecast_inputs, measures, opening, running

    with running.claimed_output(args) as output:
        rules = measures.chosen_rules(args)
        if args.evidential and (args.dim or args.lagged):
            raise UsageError(
                "an --evidential forecast has its own second level; drop --dim and --lagged"
            )
        wanted = args.dim or ("lag" if args.lagged else "model")
        models = (
            opening.open_together(args) if args.evidential else opening.open_models(args, wanted)
        )
        dim = None if args.evidential or len(models) > 1 else wanted
        found = forecast_inputs.find_subjects(args, models)
        jobs = []
        for subject in found:
            _check_second_level(subject, dim)
            verb = measures.Decompose(
                dim, args.estimator, args.unbiased, _weights(args, subject, dim)
            )
            jobs.append(measures.measure_job(subject, verb, rules, args, prefixed=len(found) > 1))
        title = "Total, aleatoric and epistemic uncertainty"
        return running.run_jobs(jobs, found[0].source, title, output, args)


def _check_second_level(subject: Any, dim: str | None) -> None:
    if dim is None or dim in subject.frame.sizes:
        return
    problem = (
        f"--dim {dim} holds the members of {subject.where}"
        if dim in subject.own
        else f"{subject.where} has no dimension {dim!r} among {', '.join(subject.frame.sizes)}"
    )
    raise ValueError(
        f"{problem}, and one ensemble alone has no epistemic part; give several models' files, "
        "name their dimension with --dim, or compare starts with --lagged"
    )


def _weights(args: argparse.Namespace, subject: Any, dim: str | None) -> list[float] | None:
    """The weights if they are numbers. A variable becomes the subject's input `weights`."""
    from fastuq._cli.opening import variable

    if args.weights is None:
        return None
    if (listed := flags.numbers([args.weights])) is not None:
        return listed
    if dim is None:
        raise UsageError("where each file is one model, --weights takes numbers, such as 2,1")
    subject.add_lookup(
        "weights", variable(subject.source, args.weights, "--weights", subject.where)
    )
    return None
