"""`fastuq calibrate`: fit conformal intervals on past forecasts and their observations."""

import functools

from fastuq._cli import fit_archive, opening
from fastuq._cli.command_options import CalibrateOptions
from fastuq._cli.options import Summary, UsageError
from fastuq._fitting.points import Points
from fastuq.conformal import Adaptive, EpicScore, Split
from fastuq.conformal._calibrator import Calibrator

_METHODS = {"split": Split, "epicscore": EpicScore, "adaptive": Adaptive}
_EPIC_FLAGS = (
    *("score_model", "holdout", "no_default_features", "seed"),
    *("feature", "posterior", "no_own_mass"),
)


def run(args: CalibrateOptions) -> Summary:
    args.check_goes_with(no_own_mass="posterior")
    with fit_archive.open_archive(args, args.output, Split._FORMAT) as archive:
        args = args.replace(feature=archive.args.feature)  # --features alone gives them all.
        method, reason = _method(args, archive.cases, archive.histories[0].points)
        for forecast in (history.forecast for history in archive.histories):
            joint = opening.dimensions(args.joint or (), forecast.frame, "--joint", forecast.where)
        new = functools.partial(_calibrator, method, args)
        summary = archive.fit_and_save(new, joint=joint)
    score, alpha = archive.all_chosen("score") or args.score, new().alpha
    levels = opening.listed(alpha) if isinstance(alpha, tuple) else alpha
    jointly = f", jointly along {opening.listed(joint)}" if joint else ""
    print(
        f"wrote {args.output}: {method}{reason}, {score} score, alpha {levels}{jointly}; "
        f"{archive.extent}"
    )
    for name, each in archive.chosen.items():
        print(f"chosen for {name}: {each['description']}")
    return (
        summary | archive.files.print_pairs() | {"method": method, "score": score, "alpha": alpha}
    )


def _method(args: CalibrateOptions, cases: int, points: Points) -> tuple[str, str]:
    """The method, and why, if the user left it open."""
    epic = args.given(*_EPIC_FLAGS)
    if epic and args.method not in (None, "epicscore"):
        raise UsageError(f"{epic[0]} goes with --method epicscore")
    if args.step is not None and args.method != "adaptive":
        raise UsageError("--step goes with --method adaptive")
    if args.method or epic:
        return args.method or "epicscore", ""
    if args.score in (None, "auto") and points.blueprint and not points.has_classes:
        return "split", ""  # Its own score follows the spread, and is the steadier on wet days.
    if cases >= EpicScore.MIN_CASES:
        return "epicscore", " (the cases suffice)"
    return "split", f" (epicscore needs {EpicScore.MIN_CASES} cases)"


def _calibrator(method: str, args: CalibrateOptions) -> Calibrator:
    alphas = list(dict.fromkeys(args.alpha or [0.1]))
    options = {
        "score": args.score,
        "alpha": alphas if len(alphas) > 1 else alphas[0],
        "own_mass": False if args.no_own_mass else None,
        "bounds": args.bounds and tuple(args.bounds),
        "model": args.score_model,
        "holdout": args.holdout,
        "default_features": False if args.no_default_features else None,
        "seed": args.seed,
        "step": args.step,
    }
    return _METHODS[method](**{name: value for name, value in options.items() if value is not None})
