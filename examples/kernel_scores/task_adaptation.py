"""Post-process station temperatures; compare rules at ranking errors and at choosing new data."""

import active_learning
import numpy as np
import pandas as pd
import retention
import stations
from study import report, start

GAMMAS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0)  # In standard deviations of the target.


def main() -> None:
    shuffle = "draw the test cases from all dates, so that their weather is familiar"
    args = start(__doc__, steps=3000, quick_steps=150, shuffle=shuffle)
    task = stations.load(args.quick, args.shuffle, args.seed)
    table = retention.gains(task, args.steps, args.output / "retention.png")
    title = "Retention: 0 is random ranking and 1 the oracle; columns are the measures"
    report(title, table, args.output / "retention.csv")

    rng = np.random.default_rng(args.seed)
    count, options = (2, (GAMMAS[1::4], 4, 15)) if args.quick else (5, (GAMMAS, 40, 40))
    runs = pd.concat([active_learning.run(task, *options, rng) for _ in range(count)])
    title = f"Active learning: test CRPS (K) by bandwidth, over {count} runs"
    report(title, active_learning.summary(runs), args.output / "active-learning.csv")
    active_learning.draw(runs, args.output / "active-learning.png")


if __name__ == "__main__":
    main()
