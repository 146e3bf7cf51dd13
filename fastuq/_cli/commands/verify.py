"""`fastuq verify`: from an archive to a table of mean scores, in one pass."""

import contextlib

from fastuq._cli import opening, verify_inputs, verify_output
from fastuq._cli.command_options import VerifyOptions
from fastuq._cli.input_files import InputFiles
from fastuq._cli.options import Summary, UsageError
from fastuq._io.reading.paths import resolve_paths
from fastuq._io.writing.destination import claim
from fastuq._verify.merging import merged_files
from fastuq._verify.report import COMPARISON_KEY

# All other flags shape a report, and --merge cannot change how the reports were made.
_WITH_MERGE = (
    *("merge", "output", "overwrite", "memory", "threads", "scheduler", "quiet", "json", "debug"),
    *("command", "command_line"),
)


def run(args: VerifyOptions) -> Summary:
    _check_flags(args)
    inputs = [path for pattern in args.merge or () for path in resolve_paths(pattern)]
    inputs = inputs or opening.input_paths(args)
    claimed = args.output and claim(args.output, inputs, overwrite=args.overwrite)
    with claimed or contextlib.nullcontext() as destination:
        files = InputFiles(args)
        table = merged_files(inputs) if args.merge else verify_inputs.verified(args, files)
        if destination is not None:
            verify_output.write(table, destination, args.command_line)
    summary = files.print_pairs()
    if not (args.quiet or args.json):
        print(verify_output.as_text(table))
    if args.output:
        print(f"wrote {args.output}")
    results = verify_output.as_records(table) if args.json else None
    output = args.output and str(args.output)
    stated = {key: table.attrs[key] for key in ("period", COMPARISON_KEY)}
    return {"output": output, **summary, **stated, "results": results}


def _check_flags(args: VerifyOptions) -> None:
    if args.output and args.output.suffix not in (".nc", ".html", ".csv"):
        raise ValueError(f"{args.output}: a report's name must end in .nc, .html or .csv")
    if not args.merge and not args.obs:
        raise UsageError("give the observations with --obs, or reports with --merge")
    if args.confidence and not (args.reference or args.climatology or args.merge):
        raise UsageError("--confidence is that of the skill's interval, so it needs --reference")
    if args.merge:
        for name, value in vars(args).items():
            if name not in _WITH_MERGE and value != getattr(VerifyOptions(), name):
                flag = "--" + name.removeprefix("case_").replace("_", "-")
                raise UsageError(
                    "--merge adds up reports as they were made, so it does not go with "
                    + ("a forecast" if name == "files" else flag)
                )
