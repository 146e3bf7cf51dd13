import importlib.util
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(os.environ.get("FASTUQ_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip("the real forecast files are absent: point FASTUQ_DATA at them")
    return folder


@pytest.fixture(scope="session", autouse=True)
def made_up_coastlines(tmp_path_factory):
    """Give cartopy one island, at 10° to 12° E and 70° to 72° N, so that it fetches nothing."""
    folder = tmp_path_factory.mktemp("cartopy")
    os.environ["CARTOPY_DATA_DIR"] = str(folder)
    if importlib.util.find_spec("cartopy"):
        import shapefile

        for scale in ("10m", "50m", "110m"):
            path = folder / "shapefiles/natural_earth/physical" / f"ne_{scale}_coastline"
            with shapefile.Writer(path) as coasts:
                coasts.field("name")
                coasts.record("island")
                coasts.line([[(10, 70), (12, 70), (12, 72), (10, 72), (10, 70)]])


def pytest_generate_tests(metafunc):
    if "isa" in metafunc.fixturenames:
        from fastuq._engine import binding

        metafunc.parametrize("isa", binding.supported_isas(), indirect=True)


@pytest.fixture
def isa(request):
    """Run the test once on each instruction set that this machine has."""
    from fastuq._engine import binding

    before = binding.active_isa()
    binding.use_isa(request.param)
    yield request.param
    binding.use_isa(before)
