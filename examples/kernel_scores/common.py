"""Options, output and the four rules that the kernel-score examples share."""

import argparse
import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

import fastuq as fq

DATA = Path(os.environ.get("FASTUQ_DATA", "../shared/data"))


def start(description: str, steps: int, quick_steps: int) -> argparse.Namespace:
    """Read the command line, make the output folder and seed PyTorch."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--output", type=Path, default="example-output", metavar="DIR")
    parser.add_argument("--quick", action="store_true", help="a small run of a few seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help=f"training steps (default {steps})")
    args = parser.parse_args()
    args.steps = args.steps or (quick_steps if args.quick else steps)
    if not DATA.is_dir():
        parser.error(f"there is no folder {DATA}; set FASTUQ_DATA to where the data is")
    args.output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    plt.switch_backend("agg")
    return args


def four_rules(gamma: float) -> dict:
    """The paper's rules. One bandwidth serves a whole comparison."""
    rules = {name: name for name in ("log", "squared_error", "energy")}
    return rules | {"gaussian": fq.GaussianKernel(gamma)}


def standardise(values: np.ndarray, train: np.ndarray) -> torch.Tensor:
    """Scale each column by the mean and standard deviation of the training rows."""
    spread = values[train].std(axis=0)
    scaled = (values - values[train].mean(axis=0)) / np.where(spread > 0, spread, 1)
    return torch.tensor(scaled, dtype=torch.float32)


def report(title: str, table: pd.DataFrame, path: Path) -> None:
    """Print a table and save it as CSV."""
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}")
    table.to_csv(path)
