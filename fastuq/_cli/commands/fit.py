"""`fastuq fit`: fit calibrated distributions on past forecasts and their observations."""

import contextlib
import functools
from pathlib import Path

from fastuq._base.files import scratch_file
from fastuq._cli import fit_archive
from fastuq._cli.command_options import FitOptions, PredictOptions
from fastuq._cli.options import Options, Summary, UsageError
from fastuq.postprocess import Emos

_SEASONAL = {"auto": "auto", "true": True, "false": False}


def run(args: FitOptions) -> Summary:
    args.check_goes_with(block="refits", seed="refits", offsets="pool", cross_validate="hindcast")
    if args.censor and args.truncate:
        raise UsageError("--censor is not allowed with --truncate; give one")
    if not (args.output or args.hindcast) or args.output == args.hindcast:
        raise UsageError("give -o FIT.nc, or --hindcast OUT, or both with different names")
    if args.refits and not args.output:
        raise UsageError("--refits are kept in the fit, so they go with -o")
    options = {name: getattr(args, name) for name in Emos._OPTIONS}
    options["seasonal"] = _SEASONAL.get(args.seasonal or "")
    new = functools.partial(Emos, **{k: v for k, v in options.items() if v is not None})
    kind = new()._distribution.blueprint.kind
    opened = args.output and fit_archive.open_archive(args, args.output, Emos._FORMAT)
    with opened or contextlib.nullcontext() as archive:
        hindcast = _write_hindcast(args, args.hindcast, new()) if args.hindcast else {}
        if archive is None:
            return hindcast
        summary = hindcast | archive.fit_and_save(new)
    kind = archive.all_chosen("distribution") or kind
    refits = f", {args.refits} refits" if args.refits else ""
    print(f"wrote {args.output}: {kind}{refits}; {archive.extent}")
    for name, each in archive.chosen.items():
        further = ", with the log of the mean as a predictor" if each["log_mean"] else ""
        print(f"chosen for {name}: {each['options']}{further}")
    return (
        summary | archive.files.print_pairs() | {"distribution": kind, "refits": args.refits or 0}
    )


def _write_hindcast(args: FitOptions, path: Path, model: Emos) -> Summary:
    """Fit without each fold into a temporary file, and `predict` the same forecast from that."""
    from fastuq._cli.commands.predict import write_predictions
    from fastuq._cli.running import claimed_output

    folds = args.DEFAULT_FOLDS if args.cross_validate is None else args.cross_validate
    shared = {name: value for name, value in vars(args).items() if hasattr(Options, name)}
    predicting = PredictOptions(**shared, output=path, overwrite=args.overwrite)
    with claimed_output(predicting) as output, scratch_file(path) as folder:
        folder.mkdir()
        fit = folder / "folds.nc"
        with fit_archive.open_archive(args, fit, model._FORMAT) as archive:
            archive.fit_and_save(functools.partial(model._cross_validated, folds))
        output.watch(fit)
        written = write_predictions(predicting.replace(fit=fit, obs=None), output)
    summary: Summary = {"hindcast": written, "folds": folds}
    return summary if args.output else summary | archive.files.print_pairs()
