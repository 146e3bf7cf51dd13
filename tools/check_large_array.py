"""Score one array of more than 2^31 elements, and check both of its ends against a double loop.

Run as `python tools/check_large_array.py`. It needs about 3 GB of memory, so CI leaves it out.
"""

import numpy as np

import fastuq as fq

MEMBERS = 50
POINTS = 45_000_001
END = 1000


def fair_crps(values, obs):
    """Of values with the axes (point, member)."""
    values = values.astype(float)
    spread = np.abs(values[:, :, None] - values[:, None, :]).sum(axis=(1, 2))
    return np.abs(values - obs[:, None]).mean(axis=1) - spread / (2 * MEMBERS * (MEMBERS - 1))


def main():
    rng = np.random.default_rng(0)
    flat = rng.integers(-128, 128, MEMBERS * POINTS, dtype=np.int8)
    obs = rng.integers(-128, 128, POINTS, dtype=np.int8)
    # In either layout, even the first offset that the last points or the last member use is large.
    assert min((POINTS - END) * MEMBERS, (MEMBERS - 1) * POINTS) > 2**31
    layouts = {"last": flat.reshape(POINTS, MEMBERS), "first": flat.reshape(MEMBERS, POINTS).T}
    for name, values in layouts.items():
        scores = fq.score(fq.Samples(values, 1), obs)
        for end in (slice(END), slice(-END, None)):
            np.testing.assert_allclose(scores[end], fair_crps(values[end], obs[end]), rtol=1e-12)
        assert np.isfinite(scores).all()
        print(f"{flat.size:,} elements, members {name}: both ends agree")


if __name__ == "__main__":
    main()
