"""Put labelled arrays on common labels. Results are views where slices do, and dask stays lazy."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping

import xarray as xr

from fastuq._base.messages import advice, warn
from fastuq._labels.frame import Frame, Labelled, describe_sizes
from fastuq._labels.gather import Gather
from fastuq._labels.matcher import LOOKUP, PARAMETER, Matcher, Policy
from fastuq._labels.roles import is_station_dim, member_dims, role
from fastuq._labels.windows import window_name
from fastuq._labels.wording import at_sites_advice


def align_like(
    data: xr.DataArray,
    target: Labelled,
    *,
    own: Collection[Hashable] = (),
    names: tuple[str, str] = ("the array", "the forecast"),
    policy: Policy = LOOKUP,
) -> xr.DataArray:
    """`data` on the labels of `target`, coordinate by coordinate. It may cover more.

    A label that `data` lacks is a ValueError. Dimensions that the target lacks are kept, and so
    are those in `own`, which are not matched. A scalar coordinate of the target selects.
    """
    frame = Frame.of(target, own)
    kept = [dim for dim in own if dim in data.dims]
    matcher = match(data, frame, policy, names, own={dim: dim for dim in kept})
    return _labelled(data, matcher.apply(data.variable), frame, kept)


def align_parameters(arrays: Mapping[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """The arrays of one forecast, such as mu and sigma, on the same labels."""
    (first, leader), *others = arrays.items()
    frame, aligned = Frame.of(leader), {first: leader}
    for name, data in others:
        selection = match(data, frame, PARAMETER, (name, first)).apply(data.variable)
        unchanged = selection.view is data.variable and not selection.copied_bytes
        aligned[name] = data if unchanged else _labelled(data, selection, frame, ())
    return aligned


def match(
    data: Labelled,
    frame: Frame,
    policy: Policy,
    names: tuple[str, str],
    *,
    own: Mapping[Hashable, Hashable] | None = None,
) -> Matcher:
    """Match `data` to `frame`, which takes on any dimensions that `data` may add."""
    matcher = Matcher(data, frame, policy, names, own)
    matcher.run()
    if matcher.added:
        lacking = {dim for dim, n in frame.sizes.items() if n > 1} - matcher.covered()
        crossed = bool(lacking) and any(data.sizes[dim] > 1 for dim in matcher.added)
        if policy.observed or (crossed and (policy.timed or _is_spatial(matcher))):
            raise ValueError(_describe_added(matcher))
        frame.extend(matcher.source, matcher.added)
    for note in matcher.notes:
        warn(note)
    return matcher


def _is_spatial(matcher: Matcher) -> bool:
    """Whether the source would add places to a target that has other places."""

    def places(frame: Frame, dims: Collection[Hashable]) -> bool:
        kinds = ("latitude", "longitude", "x", "y")
        return any(is_station_dim(frame, d) or role(d, frame.coords.get(d)) in kinds for d in dims)

    others = [dim for dim in matcher.target.sizes if dim not in matcher.source.sizes]
    return places(matcher.source, matcher.added) and places(matcher.target, others)


def _describe_added(matcher: Matcher) -> str:
    added = {dim: matcher.source.sizes[dim] for dim in matcher.added}
    flag = "--obs-select" if matcher.policy.observed else "--select"
    if set(added) & set(member_dims(matcher.source)):
        cure = advice(
            "select one member with .isel, or compare two ensembles with divergence",
            f"choose one member with {flag}",
        )
    elif _is_spatial(matcher):
        cure = at_sites_advice()
    else:
        cure = advice(
            "select along it or rename it, or broadcast first if every pairing is meant",
            f"choose along it with {flag}, or rename it in the file",
        )
    return (
        f"{matcher.name} has the dimension(s) {describe_sizes(added)}, which "
        f"{matcher.target_name} lacks among {describe_sizes(matcher.target.sizes)}; {cure}"
    )


def _labelled(
    data: xr.DataArray, selection: Gather, frame: Frame, own: Collection[Hashable]
) -> xr.DataArray:
    values = selection.take().to_base_variable()
    result = Frame.of(frame, [dim for dim in frame.sizes if dim not in values.dims])
    result.extend(Frame.of(data), own)
    values.attrs, values.encoding = dict(data.attrs), {}
    if (window := window_name(result)) is not None:  # The target's, and not this array's.
        result.discard(window)
    if "grid_mapping" in data.encoding:
        values.encoding["grid_mapping"] = data.encoding["grid_mapping"]
    labelled = xr.DataArray(values, coords=result.coordinates())
    labelled.name = data.name
    return labelled
