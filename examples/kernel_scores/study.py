"""What the kernel-score examples share: the data folder, options and printed tables."""

import argparse
import os
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import torch

DATA = Path(os.environ.get("FASTUQ_DATA", "../shared/data"))


def start(
    description: str, steps: int | None, quick_steps: int, **switches: str
) -> argparse.Namespace:
    """Read the command line, make the output folder and seed PyTorch.

    `switches` gives the help for each further flag of one script.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--output", type=Path, default="example-output", metavar="DIR")
    parser.add_argument("--quick", action="store_true", help="a small run of a few seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--steps", type=int, help=f"training steps (default {steps or 'validated'})"
    )
    for name, text in switches.items():
        parser.add_argument(f"--{name}", action="store_true", help=text)
    args = parser.parse_args()
    if args.steps is not None and args.steps < 1:
        parser.error("--steps must be at least 1")
    args.steps = args.steps or (quick_steps if args.quick else steps)
    if not DATA.is_dir():
        parser.error(f"there is no folder {DATA}; set FASTUQ_DATA to where the data is")
    args.output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    plt.switch_backend("agg")
    return args


def report(title: str, table: pd.DataFrame, path: Path) -> None:
    """Print a table and save it as CSV."""
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}")
    table.to_csv(path)
