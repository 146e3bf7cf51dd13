"""Projections, layers, time bounds and cell methods, which files state beside their labels."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from tests.commands.conftest import fastuq  # noqa: F401
from tests.pairing.builders import START, bounded, ensemble, errors, hours, same, series


@pytest.fixture
def opened(tmp_path):
    names = iter("abcdefghijklmnopqrstuvwxyz")

    def through_files(*parts):
        paths = [tmp_path / f"{next(names)}.nc" for _ in parts]
        for part, path in zip(parts, paths, strict=True):
            part.to_netcdf(path)
        return fq.open_forecast(paths)

    return through_files


def utm(zone, code=True):
    own = f',AUTHORITY["EPSG","326{zone}"]' if code else ""
    return (
        f'PROJCS["WGS 84 / UTM zone {zone}N",PARAMETER["central_meridian",{6 * zone - 183}],'
        f'UNIT["metre",1,AUTHORITY["EPSG","9001"]]{own}]'
    )


def projected(hour=0, **mapping):
    labels = {"y": [0.0, 1e3], "x": [0.0, 1e3], "time": START + hours(hour)[0]}
    grid = xr.DataArray(np.eye(2), labels, ("y", "x"), "t", {"grid_mapping": "spatial_ref"})
    return grid.assign_coords(spatial_ref=((), 0, mapping))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"crs_wkt": utm(32)}, {"crs_wkt": utm(33)}),
        ({"spatial_ref": utm(32, code=False)}, {"spatial_ref": utm(33, code=False)}),
        ({"crs_wkt": utm(32)}, {"grid_mapping_name": "polar_stereographic"}),
        ({"proj4": "+proj=utm +zone=32"}, {"proj4": "+proj=utm +zone=33"}),
    ],
)
def test_projections_that_are_spelt_out_and_differ(opened, one, other):
    for call in (
        lambda: errors(projected(**one), projected(**other)),
        lambda: errors(opened(projected(**one)).t, opened(projected(**other)).t),
        lambda: opened(projected(**one), projected(6, **other)),
        lambda: opened(projected(**one), projected(**other).rename("u")),
    ):
        with pytest.raises(ValueError, match=r"grid|spatial_ref"):
            call()


@pytest.mark.parametrize(
    "other",
    [
        {"spatial_ref": utm(32).replace(",", ",\n  ")},
        {"crs_wkt": 'PROJCRS["UTM 32", CS[Cartesian,2], ID["EPSG",32632]]'},
        {"epsg_code": "EPSG:32632"},
        {"crs_wkt": utm(32), "grid_mapping_name": "transverse_mercator"},
        {},
    ],
)
def test_spellings_of_one_projection(opened, other):
    same(errors(projected(crs_wkt=utm(32)), projected(**other)), 0)
    assert opened(projected(crs_wkt=utm(32)), projected(6, **other)).time.size == 2


def test_positions_settle_what_the_texts_of_projections_leave_open():
    places = {"lat": (("y", "x"), [[50, 50], [51, 51]]), "lon": (("y", "x"), [[8, 9], [8, 9]])}
    same(errors(*(projected(crs_wkt=utm(32, c)).assign_coords(places) for c in (True, False))), 0)


def layered(*layers, name="depth", units="m", **attrs):
    """`t` on layers that are labelled by their tops, and whose values are their numbers."""
    level = (name, [top for top, _ in layers], {"bounds": "edges", "units": units})
    field = (name, np.arange(len(layers), dtype=float), attrs)
    return xr.Dataset({"t": field, "edges": ((name, "nv"), np.array(layers, float))}, {name: level})


def test_layers_with_one_top_and_other_bottoms(opened):
    shallow, deep = layered((0, 0.1), (1, 2)), layered((0, 0.4), (1, 2))
    forecast = ensemble(opened(shallow).t)
    with xr.set_options(keep_attrs=True):  # Older versions of xarray need to be told.
        computed = opened(deep).t * 1
    for call in (
        lambda: fq.score(fq.Samples(shallow.assign(t=ensemble(shallow.t))), deep),
        lambda: fq.score(fq.Samples(forecast), opened(deep).t),
        lambda: fq.score(fq.Samples(forecast[:, 0]), computed),
        lambda: fq.score(fq.Samples(forecast), opened(deep.isel(depth=1), deep.isel(depth=0)).t),
        lambda: fq.decompose([fq.Samples(forecast), fq.Samples(ensemble(opened(deep).t))]),
        lambda: opened(layered((5, 6)), shallow, deep),
    ):
        with pytest.raises(ValueError, match=r"layers differ.*0 to 0\.4 m"):
            call()
    same(fq.score(fq.Samples(forecast[:, 1]), opened(deep).t), 0)
    same(fq.score(fq.Samples(forecast.mean("depth")), opened(deep).t.mean("depth")), 0)
    same(fq.score(fq.Samples(forecast), opened(layered((0, 10), (100, 200), units="cm")).t), 0)
    assert "layer_bounds" not in deep.t.attrs


def test_bounds_of_pressures_are_layers_only_with_a_method(opened):
    def scored(**attrs):
        sides = (layered((500, p), name="plev", units="hPa", **attrs) for p in (600, 700))
        return errors(*(opened(side).t for side in sides))

    same(scored(cell_methods="plev: point"), 0)
    same(scored(), 0)
    with pytest.raises(ValueError, match="layers differ"):
        scored(cell_methods="plev: mean")


def test_grib_layers(tmp_path):
    from tests.formats.messages import message, written

    def layer(top, bottom, kind=106, scale=2, **keys):
        for side, depth in {"First": top, "Second": bottom}.items():
            keys[f"typeOf{side}FixedSurface"] = kind
            keys[f"scaleFactorOf{side}FixedSurface"] = scale
            keys[f"scaledValueOf{side}FixedSurface"] = depth
        return message(**keys)

    def read(*messages):
        return fq.open_forecast(written(tmp_path / f"{hash(messages)}.grib", *messages))

    def first_edition(bottom):
        keys = {"indicatorOfTypeOfLevel": 112, "topLevel": 0, "bottomLevel": bottom}
        return read(message(sample="regular_ll_sfc_grib1", paramId=130, **keys))

    shallow = read(layer(0, 10)).t
    both = read(layer(0, 10), layer(0, 200))
    same(errors(shallow, both["t_to_0.1"]), 0)
    same(errors(shallow, read(layer(0, 10), layer(10, 40)).t), 0)
    for bottom in (10, 255):  # The second leaves it open.
        same(
            errors(
                shallow,
                first_edition(bottom).t.assign_coords(time=shallow.time).drop_vars("valid_time"),
            ),
            0,
        )
    for one, other in (
        (shallow, read(layer(0, 200)).t),
        (shallow, both.t_to_2),
        (shallow, first_edition(7).t),
        (read(layer(0, 3, 151, 0)).t, read(layer(2, 3, 151, 0)).t),
    ):
        with pytest.raises(ValueError, match="layers differ"):
            errors(one, other)
    with pytest.raises(ValueError, match="layers differ"):
        fq.decompose([fq.Samples(ensemble(read(layer(n, n + 1, 151, 0)).t)) for n in (0, 1)])


def without_method(length, stamp=1):
    data = bounded(
        [1, 2], [(end - length * stamp, end + length * (1 - stamp)) for end in (6, 12)], stamp=stamp
    )
    del data.tp.attrs["cell_methods"]
    return data


@pytest.mark.filterwarnings("ignore:Variable time has")
def test_time_bounds_without_a_method_state_no_window(opened):
    six = without_method(6)
    assert "tp_window" not in opened(six).coords
    same(fq.score(fq.Samples(six.assign(tp=ensemble(six.tp))), without_method(1)).tp, 0)


def daily(methods, day=0):
    return series([1], attrs={"cell_methods": methods}, time=START + hours(24 * day)).rename("t")


@pytest.mark.parametrize("form", ["time: {}", "day: {}", "time: mean time: {} over days"])
def test_maxima_and_minima_without_bounds(opened, form):
    highs, lows = form.format("maximum"), form.format("minimum")
    with pytest.raises(ValueError, match=r"maximum.*minimum"):
        errors(daily(highs), daily(lows))
    for day in (0, 1):
        with pytest.raises(ValueError, match=r"maximum.*minimum"):
            opened(daily(highs), daily(lows, day))
    assert opened(daily(highs), daily(f"area: mean {highs}", 1)).time.size == 2


def test_files_with_other_methods(opened):
    with pytest.raises(ValueError, match=r"maximum.*mean"):
        opened(daily("time: maximum"), daily("time: mean", 1))
    for methods in ("time: sum", "time: point", "time: maximum time: mean"):
        with pytest.raises(ValueError, match="mean"):
            opened(daily("time: mean"), daily(methods, 1))


@pytest.mark.filterwarnings("ignore:Variable time has")
def test_commands_compare_layers(fastuq):  # noqa: F811
    def scored(forecast, obs, name):
        forecast.assign({name: ensemble(forecast[name])}).to_netcdf("f.nc")
        obs.to_netcdf("o.nc")
        return fastuq.raw(f"score f.nc --obs o.nc -o {name}.nc")

    code, _, err = scored(layered((0, 0.1)), layered((0, 2)), "t")
    assert code and "layers differ" in err


@pytest.mark.parametrize("kind", ["theta", "depthBelowSea", "soil"])
def test_models_and_members_on_other_grib_levels(tmp_path, kind):
    from tests.formats.messages import message, written

    one, other = (
        fq.open_forecast(written(tmp_path / f"{n}.grib", message(typeOfLevel=kind, level=n))).t
        for n in (1, 2)
    )
    with pytest.raises(ValueError, match=kind):
        fq.decompose([fq.Samples(ensemble(one)), fq.Samples(ensemble(other))])
    with pytest.raises(ValueError, match=kind):
        fq.entropy(fq.Samples(xr.concat([one, other], "member", coords="all")))
    same(fq.decompose([fq.Samples(ensemble(one))] * 2).total, 0)


def test_grib_files_of_maxima_and_of_minima(tmp_path):
    from tests.formats.messages import message, written

    def extreme(code, steps):
        keys = {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": code}
        keys |= {"parameterCategory": 19, "parameterNumber": 250}  # ecCodes names others apart.
        return written(tmp_path / f"{code}.grib", message(**keys, stepRange=steps))

    with pytest.raises(ValueError, match=r"max.*min"):
        fq.open_forecast([extreme(2, "0-6"), extreme(3, "6-12")])


@pytest.mark.parametrize(
    ("key", "values"),
    [("positive", ["up", "down"]), ("GRIB_parameterCode", ["0_1_250", "0_1_251"])],
)
def test_quantities_of_one_name_that_an_attribute_tells_apart(key, values):
    with pytest.raises(ValueError, match=key):
        errors(*(series([1], attrs={key: value}) for value in values))


def test_saved_calibrations_keep_layers_projections_and_extremes(opened, tmp_path):
    def saved(field):
        past = field.drop_vars("time", errors="ignore").expand_dims(case=20)
        fq.conformal.Split().fit(past, past, dim="case").save(tmp_path / "cal.nc")
        calibration = fq.conformal.load(tmp_path / "cal.nc")
        same(calibration.predict(field).lower, field)
        return calibration

    with pytest.raises(ValueError, match="layers differ"):
        saved(opened(layered((0, 0.1), (1, 2))).t).predict(opened(layered((0, 0.4), (1, 2))).t)
    with pytest.raises(ValueError, match=r"grid|spatial_ref"):
        saved(projected(crs_wkt=utm(32))).predict(projected(crs_wkt=utm(33)))
    highest, lowest = (
        xr.DataArray([1.0, 2.0], dims="n", attrs={"cell_methods": f"time: {method}"})
        for method in ("maximum", "minimum")
    )
    with pytest.raises(ValueError, match=r"maximum.*minimum"):
        saved(highest).predict(lowest)
