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
