"""Every verb × rule × type × estimator × dtype does what docs/reference/rules.md says."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import fastuq as fq
from tests.measures import cases
from tests.measures.cases import Call, call, check_once, draw

KINDS = ("Samples", "Normal", "NormalMixture", "NormalInverseGamma")
LETTERS = dict(zip("SHDPB", cases.VERBS, strict=True))
RULES = {
    '"crps"': cases.CRPS,
    "Energy(beta)": cases.energy(0.5),
    "GaussianKernel(gamma)": cases.gaussian(1.5),
    '"squared_error"': cases.SQUARED_ERROR,
    '"log"': cases.LOG,
    "Kernel(function)": cases.SCALAR_KERNEL,
    "ThresholdWeighted(rule)": cases.clipped(cases.CRPS, -0.5, 1.0),
    "Marginal(rule)": cases.marginal(cases.CRPS),
    "Variogram(p)": cases.variogram(0.5),
}


def documented():
    """{(rule, vector, kind): the verbs that work}, from the manual's table."""
    table = {}
    for line in (
        (Path(__file__).parents[2] / "docs/reference/rules.md").read_text("utf-8").splitlines()
    ):
        cells = [cell.strip(" `") for cell in line.split("|")[1:-1]]
        if len(cells) == 6 and cells[1] in ("one", "several"):
            for kind, cell in zip(KINDS, cells[2:], strict=True):
                letters = {"all": "SHDPB", "none": ""}.get(cell, cell.split())
                table[cells[0], cells[1] == "several", kind] = {LETTERS[x] for x in letters}
    return table


TABLE = documented()
# Clipped normals go by quadrature, and tests/forecast_types has their reference.
BY_QUADRATURE = set(itertools.product(["ThresholdWeighted(rule)"], [False], KINDS[1:3]))


def rule_for(name, vector):
    return cases.VECTOR_KERNEL if vector and name == "Kernel(function)" else RULES[name]


def cure(name, vector, kind, verb):
    """What the error must name."""
    if kind == "NormalInverseGamma" and verb == "divergence":
        return "NormalInverseGamma|vector_dims|Samples"
    if name in ("Marginal(rule)", "Variogram(p)") and not vector:
        return "vector_dims" if kind == "Samples" else "vector_dims|Samples"
    if name in ("Kernel(function)", "ThresholdWeighted(rule)", "Variogram(p)"):
        return "Samples|Marginal" if name == "ThresholdWeighted(rule)" else "Samples"
    return "crps|Normal" if kind == "Samples" else "Marginal"


def test_the_table_is_complete():
    assert set(TABLE) == set(itertools.product(RULES, (False, True), KINDS))


@pytest.mark.parametrize(("name", "vector", "kind"), [c for c in TABLE if c not in BY_QUADRATURE])
def test_each_cell_matches_the_reference_or_gives_its_error(name, vector, kind, isa):
    points = 1 if kind == "NormalInverseGamma" else 2
    forecast = draw(kind, (points, 3, 3, 2 if vector else 1))
    calls = [call(verb, rule_for(name, vector), forecast) for verb in cases.VERBS]
    check_once((name, vector, kind), [c for c in calls if c.verb in TABLE[name, vector, kind]])
    for each, dtype in itertools.product(calls, cases.DTYPES):
        if each.verb not in TABLE[name, vector, kind]:
            with pytest.raises((ValueError, TypeError), match=cure(name, vector, kind, each.verb)):
                each.run(dtype)


@pytest.mark.parametrize(("name", "vector"), list(itertools.product(RULES, (False, True))))
def test_types_and_sizes_mix(name, vector, isa):
    components, rule = 2 if vector else 1, rule_for(name, vector)
    pool = [
        draw("Samples", (2, 1, 4, components), 1),
        draw("Normal", (2, 1, 1, components), 2),
        draw("Samples", (2, 1, 3, components), 3, weighted=True, fair=False),
        draw("NormalMixture", (2, 1, 2, components), 4, weighted=True),
    ]
    pool = [f for f in pool if (name, vector, f.kind) not in BY_QUADRATURE]
    calls = []
    for verb in ("divergence", "pairwise", "bma"):
        able = [f for f in pool if verb in TABLE[name, vector, f.kind]]
        if verb == "divergence":
            calls += [Call(verb, rule, [p], q, vector) for p, q in itertools.permutations(able, 2)]
        elif len(able) > 1:
            calls.append(Call(verb, rule, able, vector=vector))
        if verb != "divergence" and len(able) < len(pool):
            with pytest.raises((ValueError, TypeError)):
                Call(verb, rule, pool, vector=vector).run()
    check_once(("mixed", name, vector), calls)


WRAPPED = {
    "marginal energy": cases.marginal(cases.energy(1.5)),
    "marginal gaussian": cases.marginal(cases.gaussian(0.75)),
    "marginal squared error": cases.marginal(cases.SQUARED_ERROR),
    "marginal log": cases.marginal(cases.LOG),
    "marginal kernel": cases.marginal(cases.SCALAR_KERNEL),
    "marginal of clipped": cases.marginal(cases.clipped(cases.CRPS, 0, np.inf)),
    "clipped marginal": cases.clipped(cases.marginal(cases.CRPS), -np.inf, 0.5),
    "clipped energy": cases.clipped(cases.energy(0.5), -0.5, 1),
    "clipped gaussian": cases.clipped(cases.gaussian(1.5), -0.5, 1),
    "clipped squared error": cases.clipped(cases.SQUARED_ERROR, -0.5, 1),
    "clipped variogram": cases.clipped(cases.variogram(1), -0.5, 1),
    "clipped kernel": cases.clipped(cases.VECTOR_KERNEL, -0.5, 1),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_wrappers_take_every_rule(name, isa):
    kinds = ["Samples"] if "clipped" in name or "kernel" in name else ["Normal", "NormalMixture"]
    forecasts = [draw(kind, (2, 2, 3, 2)) for kind in kinds]
    check_once(name, [call(verb, WRAPPED[name], f) for f in forecasts for verb in cases.VERBS])


def test_an_evidential_forecast_is_no_list_entry():
    forecasts = [draw(kind, (1, 1, 1, 1)).public() for kind in ("Normal", "NormalInverseGamma")]
    with pytest.raises((ValueError, TypeError), match="NormalInverseGamma"):
        fq.decompose(forecasts)


def test_the_log_rule_has_no_unbiased_bma():
    with pytest.raises(ValueError, match="unbiased"):
        call("bma", cases.LOG, draw("Normal", (1, 3, 1, 1)), unbiased=True).run()
