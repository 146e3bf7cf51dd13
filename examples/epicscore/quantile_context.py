"""EPICSCORE against four kinds of conformalised quantile regression, on five UCI sets."""

import argparse
import functools
from collections.abc import Iterator

import boosting
import comparison
import numpy as np
import published
import study
import uci
from judging import ALPHA, Judge

import fastuq as fq
from fastuq import conformal

BASELINES = ["cqr", "cqr_r", "uacqr_s", "uacqr_p"]
PAPER_RATE = 0.001


def run(args: argparse.Namespace, methods: list[str], set: str, repeat: int) -> Iterator[dict]:
    seed = uci.seed(repeat)
    train, calibration, test = parts = uci.split(uci.load(set), seed)
    cache = args.folder / "catboost" / set
    quantiles = [
        boosting.fit_quantile(train, level, rate=args.rate, trees=1000, seed=seed, cache=cache)
        for level in (ALPHA / 2, 1 - ALPHA / 2)
    ]
    past, future = band(quantiles, calibration.X), band(quantiles, test.X)
    judge = Judge(test, args.folder / "tsne" / f"{set}-{seed}.npy")
    for method in methods:
        if method in BASELINES:
            calibrator = conformal.Split(method, alpha=ALPHA)
            intervals = calibrator.fit(past, calibration.y, dim=0).predict(future)
        else:
            intervals = comparison.epicscore("cqr", method, parts, past, future, repeat)
        yield {"method": method} | judge(intervals)


def band(quantiles: list, X: np.ndarray) -> fq.Band:
    """The full models' band. The bands after 1, 2, ... trees are the ensemble that UACQR needs."""
    lower, upper = (boosting.stages(model, X) for model in quantiles)
    return fq.Band(lower, upper, dim=1, center=fq.Band(lower[:, -1], upper[:, -1]))


def main() -> None:
    options = comparison.parser(__doc__)
    options.add_argument("--rate", type=float, default=PAPER_RATE, help="CatBoost's learning rate")
    args = study.parse(options)
    comparison.compare(
        args,
        f"quantile-rate{args.rate}",
        functools.partial(run, args),
        BASELINES + args.models,
        sets=list(uci.TARGETS),
        repeats=50,
        paper=published.QUANTILE if args.rate == PAPER_RATE else None,
    )


if __name__ == "__main__":
    main()
