"""Training on the CPU. card.py has the races on a GPU."""

import pytest

import fastuq as fq

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("members_first", [True, False], ids=["first", "last"])
def test_crps_with_its_gradient(race, members_first):
    from bench.tensor_rivals import crps_by_pairs, with_gradient

    torch.set_num_threads(1)
    torch.manual_seed(0)
    points = 100_000
    x = torch.randn(31, points) if members_first else torch.randn(points, 31).T
    y = torch.randn(points)
    ours = with_gradient(lambda x, y: fq.score(fq.Samples(x, 0), y).mean())
    theirs = with_gradient(torch.compile(lambda x, y: crps_by_pairs(x, y).mean(), dynamic=False))
    race(
        f"CRPS and its gradient, 31 members {'first' if members_first else 'last'}",
        points,
        lambda: ours(x, y),
        {"torch.compile of the pairs": (lambda: theirs(x, y), 4)},
        lambda a, b: torch.testing.assert_close(a, b, rtol=0, atol=1e-5 * float(b.abs().max())),
    )
