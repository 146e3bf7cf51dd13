"""The tutorials run on the demo's files, and print what the pages say.

The figures for real data in results.md are worked out again where those files are at hand.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from fastuq._cli import main

DOCS = Path(__file__).resolve().parents[1] / "docs"
NUMBER = re.compile(r"[-+]?\d+\.\d+")


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert main(["demo", "--quiet", "-o", str(folder)]) == 0
    return folder


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def agrees(shown, printed):
    """The same words, and the same numbers but for the rounding of the last digit shown."""
    if NUMBER.sub("#", shown).split() != NUMBER.sub("#", printed).split():
        return False
    pairs = zip(NUMBER.findall(shown), NUMBER.findall(printed), strict=True)
    return all(abs(float(a) - float(b)) < 1.5 / 10 ** len(a.partition(".")[2]) for a, b in pairs)


@pytest.mark.parametrize("page", sorted(DOCS.glob("tutorial-*.md")), ids=lambda page: page.stem)
def test_tutorial(page, demo_folder, monkeypatch, capsys):
    monkeypatch.chdir(demo_folder)
    monkeypatch.setenv("COLUMNS", "100")  # Tables wrap at the terminal's width.
    commands = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    assert commands[:2] == ["fastuq demo", "cd fastuq-demo"]
    for command in commands[2:]:
        assert main(shlex.split(command)[1:]) == 0, capsys.readouterr().err
    exec(compile("".join(blocks(page, "python")), page.name, "exec"), {})
    printed, warnings = capsys.readouterr()
    assert warnings == ""
    for line in "".join(blocks(page, "text")).splitlines():
        assert any(agrees(line, each) for each in printed.splitlines()), line
    for picture in re.findall(r"!\[.*\]\((.+)\)", page.read_text(encoding="utf-8")):
        assert (demo_folder / Path(picture).name).exists()


def run(*lines):
    for line in lines:
        assert main([*shlex.split(line), "--quiet"]) == 0


def assert_quoted(*phrases):
    text = (DOCS / "results.md").read_text(encoding="utf-8").replace("−", "-")
    assert [phrase for phrase in phrases if phrase not in text] == []


def ensemble_crps(members, obs):
    """The mean CRPS of (case, member) values, as issued."""
    count = members.shape[1]
    pairs = abs(members[:, None] - members[..., None]).sum(axis=(1, 2))
    return np.mean(abs(members - obs[:, None]).mean(axis=1) - pairs / (2 * count**2))


def squared_crps(roots, obs):
    """The mean CRPS of the squares of a distribution censored at 0, from its quantile scores."""
    levels = (np.arange(2000)[:, None] + 0.5) / 2000
    quantiles = np.maximum(roots.ppf(levels), 0) ** 2
    return 2 * np.mean(((obs < quantiles) - levels) * (quantiles - obs))


def test_frankfurt_rain(data_dir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("rain.csv").symlink_to(data_dir / "stations" / "rain.csv")
    run(
        "fit rain.csv --obs rain.csv --select date=2007:2009 -o fit.nc",
        "predict rain.csv --select date=2010:2011 --fit fit.nc -o middle.nc",
        "predict rain.csv --select date=2012: --fit fit.nc -o later.nc",
        "calibrate middle.nc --obs rain.csv -o cal.nc",
        "intervals later.nc --calibration cal.nc -o intervals.nc",
        "verify --model raw=rain.csv --model fitted=later.nc --obs rain.csv --select date=2012:"
        " --metric crps,brier --event 0 -o report.csv",
    )
    assert capsys.readouterr().err == ""
    rows = pd.read_csv("rain.csv").query("date >= '2012'")
    members, obs = rows.filter(regex=r"^P\d+$").to_numpy(), rows.obs.to_numpy()
    fitted, ends = xr.load_dataset("later.nc"), xr.load_dataset("intervals.nc")
    roots = stats.logistic(fitted.P_mu.values, fitted.P_scale.values)
    crps = ensemble_crps(members, obs), squared_crps(roots, obs)
    brier = [np.mean((p - (obs > 0)) ** 2) for p in ((members > 0).mean(axis=1), roots.sf(0))]
    report = pd.read_csv("report.csv")
    np.testing.assert_allclose([report.crps, report.brier], [crps, brier], rtol=1e-4)
    covered = ((ends.lower <= obs) & (obs <= ends.upper)).values
    wet = covered[members.mean(axis=1) > 5].mean()
    assert ends.lower.min() >= 0 and crps[1] <= 0.735 and wet >= 0.85
    assert_quoted(
        f"{obs.size:,} days",
        "from {:.3f} to {:.3f} mm".format(*crps),
        "from {:.2f} to {:.2f}".format(*brier),
        f"covered {covered.mean():.2f} of them, and {wet:.2f} of those",
    )


def run_section(heading):
    """Run the commands that results.md shows under this heading."""
    text = (DOCS / "results.md").read_text(encoding="utf-8").partition(f"## {heading}\n")[2]
    commands = re.search(r"```console\n(.*?)```", text, re.DOTALL)[1].replace("\\\n", "")
    run(*(line.removeprefix("$ fastuq") for line in commands.splitlines()))


def link_river(data_dir, point):
    for kind in ("reforecast", "reanalysis"):
        Path(f"{kind}.nc").symlink_to(next((data_dir / "glofas").glob(f"*{kind}_{point}.nc")))


def test_glofas_hindcast(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    link_river(data_dir, "G0554")
    run_section("River flow")
    crps = xr.load_dataset("glofas.nc", decode_timedelta=True).crps.sel(step="10D")
    assert_quoted(
        "from {:.1f} to {:.1f} m³/s".format(*crps.sel(model=["raw", "calibrated"]).values)
    )


def test_seasonal_rain(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in (data_dir / "nmme").glob("*.nc"):
        Path(path.name).symlink_to(path)
    run_section("Seasonal rain")
    report = xr.load_dataset("nmme.nc")
    skills = [report[f"rps_skill{end}"].values.ravel() for end in ("", "_lower", "_upper")]
    cells = map("{:+.3f} [{:+.3f}, {:+.3f}]".format, *skills)
    assert_quoted(f"terciles | {' | '.join(cells)} |")


def test_glofas_scorecard(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    link_river(data_dir, "G0518")
    run_section("A fit that gains nothing")
    raw, fitted, truth = (
        xr.load_dataset(f"{name}.nc", decode_timedelta=True)
        for name in ("reforecast", "fitted", "reanalysis")
    )
    truth = pd.Series(truth.dis24.values.ravel(), truth.valid_time.values)
    report, cells = xr.load_dataset("glofas.nc", decode_timedelta=True), []
    for step in pd.to_timedelta([1, 10, 30], "D"):
        ours, found = fitted.sel(step=step), report.sel(step=step, model="fitted")
        members = raw.dis24.sel(step=step, time=ours.time).squeeze().transpose("time", ...)
        obs = truth[ours.time.values + step].to_numpy(float)
        roots = stats.norm(ours.dis24_mu.values.ravel(), ours.dis24_sigma.values.ravel())
        reference = ensemble_crps(members.values.astype(float), obs)
        skill = [float(found[f"crps_skill{end}"]) for end in ("", "_lower", "_upper")]
        assert skill[0] == pytest.approx(1 - squared_crps(roots, obs) / reference, abs=1e-3)
        cells.append("{:+.2f} [{:+.2f}, {:+.2f}]".format(*skill))
    assert_quoted(f"CRPS | {' | '.join(cells)} |")
