"""Rewrite tail_series.h: Chebyshev fits of the tails' smooth factors, with their measured errors.

An error is the largest relative one at 2,000 points of the range, against mpmath at 80 digits,
with the coefficients rounded and the polynomial evaluated exactly.
It needs mpmath and clang-format.
"""

import subprocess
from collections.abc import Callable
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 80
PIVOT = 4
Function = Callable[[mp.mpf], mp.mpf]


def normal(which: int) -> Function:
    def factor(w: mp.mpf) -> mp.mpf:
        x = PIVOT * (1 + w) / (1 - w)
        mass, density = mp.ncdf(-x), mp.npdf(x)
        squares = 2 * density * mass - x * mass**2 - mp.ncdf(-mp.sqrt(2) * x) / mp.sqrt(mp.pi)
        decay, r = mp.exp(-x * x / 2), 1 / (x + PIVOT)
        tails = (mass / decay, (density - x * mass) / decay, squares / decay**2)
        return tails[which] / r ** (which + 1)

    return factor


def logistic(w: mp.mpf) -> mp.mpf:
    s = mp.sqrt(w)
    return (mp.atanh(s) - s) / s**3


# Name: what it stands for, the function of w, its range, and the terms in float32 and float64.
SERIES = {
    "NORMAL_MASS": ("S(x) / (d r)", normal(0), (-1, 1), 11, 25),
    "NORMAL_INTEGRAL": ("The integral of S / (d r^2)", normal(1), (-1, 1), 12, 26),
    "NORMAL_SQUARE_INTEGRAL": ("The integral of S^2 / (d^2 r^3)", normal(2), (-1, 1), 14, 28),
    "ATANH_REST": ("(atanh(s) - s) / s^3", logistic, (0, 1 / 9), 4, 9),
}
HEAD = f"""/* Written by fit_tail_series.py, which says how the errors are measured. Each is a
 * polynomial in w, lowest power first, for x >= 0. S(x) = P(X > x), and integrals run from x up.
 * Normal: r = 1 / (x + NORMAL_PIVOT), w = 1 - 2 NORMAL_PIVOT r, and d = exp(-x^2 / 2).
 * Logistic: w = s^2, for s from 0 to 1/3. */
#pragma once
#define NORMAL_PIVOT {PIVOT}
#if FQ_BITS == 32"""


def declaration(name: str, kind: type) -> str:
    meaning, function, (start, stop), *terms = SERIES[name]
    inside = [
        start + mp.mpf(1e-9),
        stop - mp.mpf(1e-9),
    ]  # The factors have only limits at the ends.
    rounded = [float(kind(c)) for c in mp.chebyfit(function, inside, terms[kind is np.float64])]
    points = map(mp.mpf, np.linspace(start, stop, 2002)[1:-1])
    error, at = max((abs(mp.polyval(rounded, w) / function(w) - 1), w) for w in points)
    listed = ", ".join(c.hex().replace("0000000p", "p") for c in reversed(rounded))
    return (
        f"/* {meaning}: relative error {float(error):.1e}, at w = {float(at):.3f}. */\n"
        f"static const real {name}[] = {{{listed}}};"
    )


if __name__ == "__main__":
    lines = [HEAD]
    for kind, end in ((np.float32, "#else"), (np.float64, "#endif\n")):
        lines += [*(declaration(name, kind) for name in SERIES), end]
    header = Path(__file__).with_name("tail_series.h")
    header.write_text("\n".join(lines))
    subprocess.run(["clang-format", "-i", header], check=True)
