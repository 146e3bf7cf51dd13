"""Write csrc/simd/networks.h, the sorting networks as lists of steps.

They are Batcher's odd-even merge sorts on even halves. The steps come depth first, and each value
is loaded shortly before its first exchange and stored soon after its last. So few are in use at
once, and a processor spends its time on exchanges, not on spilling registers.
"""

import textwrap
from pathlib import Path

TARGET = Path(__file__).resolve().parents[1] / "csrc" / "simd" / "networks.h"
SIZES = range(4, 65, 4)
# Exchanges among this many wires come layer by layer, so that a processor can overlap them.
SIDE_BY_SIDE = 14
# A value is loaded this many exchanges before its first, to hide the wait for it.
LOAD_AHEAD = 12
HEADER = """\
/* Written by tools/write_networks.py. NETWORK_n lists the steps that sort n values:
 *     L(w)        load value w into wire w, from w = 0 up
 *     X(a, b)     leave the lesser of two wires in a, and the greater in b
 *     S(k, a, b)  wires a and b are done: they hold the k-th values from both ends, from k = 0 up
 *     P(k)        prefetch row k, from k = 0 up. These are spread evenly among the exchanges. */
#pragma once
/* clang-format off */
"""

Wires = list[int]
Exchanges = list[tuple[int, int]]


def scheduled(exchanges: Exchanges, wires: int) -> Exchanges:
    """The same network, layer by layer if it is small."""
    if wires > SIDE_BY_SIDE:
        return exchanges
    depth: dict[int, int] = {}
    layers = []
    for a, b in exchanges:
        depth[a] = depth[b] = max(depth.get(a, 0), depth.get(b, 0)) + 1
        layers.append((depth[a], a, b))
    return [(a, b) for _, a, b in sorted(layers, key=lambda step: step[0])]


def merge(a: Wires, b: Wires) -> tuple[Exchanges, Wires]:
    """The exchanges that merge two sorted lists, and the wires in their sorted order."""
    if not a or not b:
        return [], a + b
    if len(a) == len(b) == 1:
        return [(a[0], b[0])], a + b
    (first, even), (second, odd) = merge(a[::2], b[::2]), merge(a[1::2], b[1::2])
    last = list(zip(odd, even[1:], strict=False))
    paired = [wire for pair in last for wire in pair]
    ordered = [even[0], *paired, *odd[len(last) :], *even[len(last) + 1 :]]
    return scheduled(first + second + last, len(ordered)), ordered


def sort(wires: Wires) -> tuple[Exchanges, Wires]:
    if len(wires) == 1:
        return [], wires
    half = (len(wires) + 1) // 2
    (first, a), (second, b) = sort(wires[:half]), sort(wires[half:])
    merging, ordered = merge(a, b)
    return scheduled(first + second + merging, len(wires)), ordered


def steps(size: int) -> list[str]:
    exchanges, ordered = sort(list(range(size)))
    if size > SIDE_BY_SIDE:  # Take the last layer from both ends inwards.
        depth = {wire: min(rank, size - 1 - rank) for rank, wire in enumerate(ordered)}
        last = slice(1 - size // 2, None)
        exchanges[last] = sorted(exchanges[last], key=lambda pair: min(depth[w] for w in pair))
    # Any numbering of the wires sorts. Number them as they are needed, so that loads go in order.
    needed = dict.fromkeys(wire for pair in exchanges for wire in pair)
    number = {wire: rank for rank, wire in enumerate(needed)}
    exchanges = [(number[a], number[b]) for a, b in exchanges]
    ordered = [number[wire] for wire in ordered]
    last_use = {wire: index for index, pair in enumerate(exchanges) for wire in pair}
    listed, loaded, done, prefetched = [], set(), 0, 0
    for index, (a, b) in enumerate(exchanges):
        for pair in exchanges[index : index + LOAD_AHEAD + 1]:
            listed += [f"L({wire})" for wire in pair if wire not in loaded]
            loaded.update(pair)
        listed.append(f"X({a},{b})")
        while 2 * done < size:
            low, high = ordered[done], ordered[-1 - done]
            if max(last_use[low], last_use[high]) > index:
                break
            listed.append(f"S({done},{low},{high})")
            done += 1
        while prefetched * len(exchanges) < size * (index + 1):
            listed.append(f"P({prefetched})")
            prefetched += 1
    return listed


def source() -> str:
    text = HEADER + "#define FOR_EACH_SHORT_NETWORK(DO) \\\n"
    text += _continued([f"DO({size})" for size in SIZES if size <= 16])
    text += "#define FOR_EACH_NETWORK(DO) \\\n" + _continued([f"DO({size})" for size in SIZES])
    for size in SIZES:
        text += f"\n#define NETWORK_{size}(L, X, S, P) \\\n" + _continued(steps(size))
    return text


def _continued(words: list[str]) -> str:
    return " \\\n".join(f"    {line}" for line in textwrap.wrap(" ".join(words), 94)) + "\n"


if __name__ == "__main__":
    TARGET.write_text(source())
