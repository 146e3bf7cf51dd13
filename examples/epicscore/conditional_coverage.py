"""Coverage given x nears 1 − alpha as the calibration set grows, if the score model can learn."""

from collections.abc import Iterator

import numpy as np
import study
from scipy import stats

from fastuq import conformal

ALPHA = 0.1
GRID = np.linspace(0.0025, 0.9975, 200)


def mean(x: np.ndarray) -> np.ndarray:
    return 2 * np.sin(6 * x)


def noise(x: np.ndarray) -> np.ndarray:
    return 0.3 + 1.2 * np.sin(5 * x) ** 2


def run(methods: list[str], cases: int, repeat: int) -> Iterator[dict]:
    """The forecast is the true mean, so all that is left to learn is the noise."""
    rng = np.random.default_rng([cases, repeat])
    x = rng.uniform(size=cases)
    y = rng.normal(mean(x), noise(x))
    truth = stats.norm(mean(GRID), noise(GRID))
    for method in methods:
        if method == "split":
            calibrator = conformal.Split("absolute", alpha=ALPHA)
            intervals = calibrator.fit(mean(x), y, dim=0).predict(mean(GRID))
        else:
            calibrator = conformal.EpicScore(
                "absolute",
                model=method,
                alpha=ALPHA,
                holdout=round(0.3 * cases),  # The default stops growing at 1,000.
                default_features=False,
                seed=repeat,
            )
            calibrator.fit(mean(x), y, dim=0, features=x[:, None])
            intervals = calibrator.predict(mean(GRID), features=GRID[:, None])
        coverage = truth.cdf(intervals.upper) - truth.cdf(intervals.lower)  # Exact, at each x.
        error = np.abs(coverage - (1 - ALPHA)).mean()
        yield {"method": method, "error": error, "worst": coverage.min(), "mean": coverage.mean()}


def main() -> None:
    args = study.parse(study.parser(__doc__), quick_model="bart")
    sizes, repeats = ([250, 2000], 2) if args.quick else ([250, 1000, 4000, 16000], 5)
    trials = study.trials("cases", sizes, args.repeats or repeats)
    path = args.folder / "conditional-coverage.csv"
    results = study.collect(path, trials, ["split", *args.models], run)
    titles = {
        "error": f"Mean distance of the coverage given x from {1 - ALPHA}, by calibration size",
        "worst": "Lowest coverage given x",
        "mean": "Marginal coverage",
    }
    study.report(path.with_suffix(".md"), study.tables(results, "cases", titles))


if __name__ == "__main__":
    main()
