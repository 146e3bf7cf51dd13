"""Fit the approximations in csrc/ and write coefficients.h and mills_series.h in csrc/simd.

Run `python tools/fit_coefficients.py`, then clang-format both. Each fit minimises the
largest relative error by Lawson's reweighted least squares in 50-digit arithmetic. The error that
it records is measured on 2,000 points after rounding the coefficients, in exact arithmetic.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 50
Function = Callable[[mp.mpf], mp.mpf]


def evaluate(top: list, bottom: list, x: mp.mpf) -> mp.mpf:
    return mp.polyval(top[::-1], x) / mp.polyval(bottom[::-1], x)


def fit(function: Function, low: float, high: float, degrees: tuple[int, int]) -> tuple[list, list]:
    """Coefficients of numerator and denominator, lowest power first."""
    count = 4 * (sum(degrees) + 2)
    xs = [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * count)) ** 2 for k in range(count)]
    ys = [function(x) for x in xs]
    emphasis, bottom = [mp.mpf(1)] * count, [mp.mpf(1)]
    for step in range(12):
        rows, right = [], []
        for x, y, weight in zip(xs, ys, emphasis, strict=True):
            scale = mp.sqrt(weight) / (y * mp.polyval(bottom[::-1], x))
            rows.append([scale * x**k for k in range(degrees[0] + 1)])
            rows[-1] += [-scale * y * x**k for k in range(1, degrees[1] + 1)]
            right.append(scale * y)
        solution = list(mp.qr_solve(mp.matrix(rows), mp.matrix(right))[0])
        top, bottom = solution[: degrees[0] + 1], [mp.mpf(1), *solution[degrees[0] + 1 :]]
        if step >= 3:
            errors = [abs(evaluate(top, bottom, x) / y - 1) for x, y in zip(xs, ys, strict=True)]
            emphasis = [
                weight * e / max(errors) for weight, e in zip(emphasis, errors, strict=True)
            ]
    return top, bottom


def exp2_shape(x: mp.mpf) -> mp.mpf:
    return mp.expm1(x * mp.ln2) / x


def crps_shape(u: mp.mpf) -> mp.mpf:
    z = mp.sqrt(u)
    return (z * mp.erf(z / mp.sqrt(2)) + mp.sqrt(2 / mp.pi) * mp.expm1(-u / 2)) / u


def mills_shape(u: mp.mpf) -> mp.mpf:
    x = 4 * (1 + u) / (1 - u)
    return (x + 4) * mp.erfc(x / mp.sqrt(2)) / 2 / mp.npdf(x)


def table(name: str, formula: str, function: Function, domain: tuple, degrees: tuple, bits: int):
    rounded = np.float32 if bits == 32 else np.float64
    top, bottom = ([float(rounded(float(c))) for c in cs] for cs in fit(function, *domain, degrees))
    grid = [domain[0] + (domain[1] - domain[0]) * mp.mpf(k + 0.5) / 2000 for k in range(2000)]
    error, where = max((abs(evaluate(top, bottom, x) / function(x) - 1), x) for x in grid)
    yield (
        f"/* {formula} on [{domain[0]:g}, {domain[1]:g}]: "
        f"relative error {float(error):.1e}, at x = {float(where):.4g}. */"
    )
    for label, values in {name: top, f"{name}_BELOW": bottom}.items():
        if len(values) > 1:
            digits = (value.hex().replace("0000000p", "p") for value in values)
            yield f"static const real {label}[] = {{{', '.join(digits)}}};"


def tables(bits: int):
    single = bits == 32
    limit = 4.5 if single else 7.5
    for name, degree in {
        "EXP2_SERIES": 5 if single else 10,
        "EXP2_SHORT": 4 if single else 9,
    }.items():
        yield from table(name, "(2^x - 1) / x", exp2_shape, (-0.5, 0.5), (degree, 0), bits)
    yield from table(
        "LOG2_SERIES", "2 atanh(sqrt x) / (ln 2 sqrt x)",
        lambda x: 2 * mp.atanh(mp.sqrt(x)) / (mp.ln2 * mp.sqrt(x)),
        (0, 0.0295), (3 if single else 7, 0), bits,
    )  # fmt: skip
    yield from table(
        "SINE_SERIES", "sin(pi sqrt x) / sqrt x", lambda x: mp.pi * mp.sincpi(mp.sqrt(x)),
        (0, 0.25), (4 if single else 8, 0), bits,
    )  # fmt: skip
    yield from table(
        "COSINE_SERIES", "cos(pi sqrt x) / (1 - 4 x)", lambda x: mp.cospi(mp.sqrt(x)) / (1 - 4 * x),
        (0, 0.25), (4 if single else 7, 0), bits,
    )  # fmt: skip
    yield f"#define CRPS_Z_LIMIT {limit}"
    yield from table(
        "CRPS_SHAPE", "With x = z^2, (z erf(z / sqrt 2) + sqrt(2 / pi) expm1(-x / 2)) / x",
        crps_shape, (0, limit**2), (4, 4) if single else (10, 10), bits,
    )  # fmt: skip


def mills_table(bits: int):
    yield from table(
        "MILLS_SERIES", "With x = (z - 4) / (z + 4), (z + 4) Q(z) / phi(z)", mills_shape,
        (-1, 1), (9 if bits == 32 else 22, 0), bits,
    )  # fmt: skip


def write(name: str, contents: Callable[[int], Iterable[str]]) -> None:
    lines = [
        "/* Written by tools/fit_coefficients.py, which says how the errors are measured. Lowest",
        " * power first; NAME_BELOW is a denominator. tests/measures checks the end results. */",
        "#pragma once",
        "#if FQ_BITS == 32",
        *contents(32),
        "#else",
        *contents(64),
        "#endif",
    ]
    target = Path(__file__).resolve().parents[1] / "csrc" / "simd" / name
    target.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write("coefficients.h", tables)
    write("mills_series.h", mills_table)
