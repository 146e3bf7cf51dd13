"""Kernel scores of whole fields, with the weights of their points inside the norm."""

from __future__ import annotations

import math

import numpy as np

from fastuq._base.arrays import Array
from fastuq._scores.compute.view import member_shares, wide
from fastuq._scores.forecasts import Samples
from fastuq._scores.rules import Kernel, Rule, Variogram
from fastuq._scores.verbs.public import score


def field_scores(
    members: Array,
    obs: Array,
    weights: Array,
    rule: Rule,
    *,
    fair: float = 1.0,
    member_weights: Array | None = None,
    threads: int | None = None,
) -> Array:
    """The score of each ensemble of fields, in float64.

    `members` has the axes (*fields, point, member). `obs`, `weights` and any bounds of the rule
    that are arrays broadcast with (*fields, point), and `member_weights` with (*fields, member).

    The weights w of each field are scaled to a sum of 1, and the distance is √(Σ w (x − y)²). So
    the energy score is in the forecast's units, and for one point it is the CRPS. A pair of points
    counts with w_i w_j in the variogram score. A point without an observation, a bound or any
    member is left out, and then a member that lacks one of the other points.
    """
    base = rule._base
    if rule.marginal or isinstance(base, Kernel) or base._family == "log":
        raise ValueError(
            f"the {rule.title} has no form with weights inside the norm; use the energy, Gaussian "
            "kernel or variogram score"
        )
    if rule.given_bounds is not None:
        lower, upper = map(np.asarray, rule.given_bounds)
        members = np.clip(members, lower[..., None], upper[..., None])
        obs = np.clip(obs, lower, upper)
    used = (weights > 0) & ~np.isnan(obs) & ~np.isnan(members).all(axis=-1)
    with np.errstate(invalid="ignore"):
        shares = np.nan_to_num(member_shares(weights, used))
    if isinstance(base, Variogram):
        return _variogram_scores(members, obs, shares, base.p, fair, member_weights, threads)
    # The observation is taken off first, so that scaling rounds the errors and not the values.
    errors = np.subtract(members, obs[..., None], dtype=np.result_type(members, obs, np.float32))
    errors = errors * np.sqrt(shares).astype(errors.dtype)[..., None]
    np.copyto(errors, 0, where=~used[..., None])
    by_member = None if member_weights is None else member_weights[..., None, :]
    forecast = Samples(errors, weights=by_member, fair=fair)
    found = score(forecast, 0.0, base, vector_dims=-2, threads=threads)
    return np.where(used.any(axis=-1), wide(found), np.nan)


def _variogram_scores(
    members: Array,
    obs: Array,
    shares: Array,
    p: float,
    fair: float,
    member_weights: Array | None,
    threads: int | None,
) -> Array:
    from fastuq._engine.variogram import weighted_variogram

    members = np.broadcast_to(members, (*shares.shape, members.shape[-1]))
    obs, found = np.broadcast_to(obs, shares.shape), np.full(shares.shape[:-1], math.nan)
    by_member = 1.0 if member_weights is None else member_weights
    by_member = np.broadcast_to(by_member, (*found.shape, members.shape[-1]))
    for at in np.ndindex(found.shape):
        points = shares[at] > 0
        x, y = wide(members[at][points].T), wide(obs[at][points])
        whole = ~np.isnan(x).any(axis=1) & (by_member[at] > 0)
        if points.any() and whole.sum() > (fair > 0) and np.isfinite(x[whole] + y).all():
            own = member_shares(by_member[at][whole], whole[whole])
            found[at] = weighted_variogram(x[whole], own, y, shares[at][points], p, fair, threads)
    return found
