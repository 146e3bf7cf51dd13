"""The HTML page, as a real browser shows it with no network."""

import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq
from fastuq._cli import main
from tests.verify import made

TAG = "<img src=x id=injected></table>"
OFFLINE = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--remote-debugging-pipe"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


class Browser:
    """Chromium, driven by its DevTools protocol through a pair of pipes."""

    def __init__(self, process):
        self.process, self.numbers, self.events, self.session = process, itertools.count(1), [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")
        self.call("Network.enable")

    def receive(self):
        text = b"".join(itertools.takewhile(b"\0".__ne__, iter(self.read_byte, b"")))
        self.events.append(json.loads(text))
        return self.events[-1]

    def read_byte(self):
        return self.process.stdout.read(1)

    def call(self, method, **params):
        number = next(self.numbers)
        message = {"id": number, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        return next(m for m in iter(self.receive, None) if m.get("id") == number)["result"]

    def open(self, path):
        """Load a file, and return the addresses that were asked for."""
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not any(event.get("method") == "Page.loadEventFired" for event in self.events):
            self.receive()
        asked = (e for e in self.events if e.get("method") == "Network.requestWillBeSent")
        return [event["params"]["request"]["url"] for event in asked]

    def each(self, selector, value="e.innerText"):
        """A value for each element that the selector finds."""
        script = f"[...document.querySelectorAll({selector!r})].map(e => {value})"
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"][
            "value"
        ]

    def rows(self, selector):
        return self.each(f"{selector} tr", "[...e.cells].map(cell => cell.innerText.trim())")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    profile = f"--user-data-dir={tmp_path_factory.mktemp('profile')}"
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *OFFLINE, profile]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Browser(process)  # It ends when its input is closed.


def shown(browser, tmp_path, report, *flags):
    report.to_netcdf(tmp_path / "report.nc")
    page = tmp_path / "report.html"
    assert main(["plot", str(tmp_path / "report.nc"), "-o", str(page), "--quiet", *flags]) == 0
    assert [url for url in browser.open(page) if not url.startswith("data:")] == [page.as_uri()]


def number(text):
    return float(text.replace("−", "-").replace(",", "").rstrip("▲▼"))


def test_the_page_holds_its_numbers_and_shows_names_as_text(browser, tmp_path):
    models, obs = made.archive()
    forecasts = {"old": fq.Samples(models["b"]), TAG: fq.Samples(models["a"])}
    regions = {"all": {}, "<b>north": {"lat": slice(30, 60)}}
    metrics = ["crps", "brier", "rank"]
    report = fq.verify(forecasts, obs, metrics, regions=regions, thresholds=0, reference="old")
    shown(browser, tmp_path, report, "--title", "</title><h1>A & B")

    assert browser.each("h1") == ["</title><h1>A & B"]
    assert browser.each("#injected, img, th b, .panel b") == []
    assert f"{TAG} against old" in browser.each("h3")
    assert TAG in browser.each(".key span")

    truth = made.observed(obs, models["a"])
    new, old = (made.mean(made.crps(models[name], truth)).values for name in "ab")
    heads, skills, *_ = browser.rows(".card")
    assert heads == ["Lead time", "24h", "48h"]
    assert skills[:2] == ["CRPS", "all"]
    assert [cell.split()[0] for cell in skills[2:]] == [f"{s:+.0f}▲" for s in 100 * (1 - new / old)]
    scores = {row[1]: row[2:] for row in browser.rows(".numbers")[1:5]}
    np.testing.assert_allclose([number(cell) for cell in scores[f"all, {TAG}"]], new, rtol=5e-4)
    assert ["Cases", "all, old", "720", "720"] in browser.rows(".numbers")
    better = sum(int((report[f"{name}_skill_lower"] > 0).sum()) for name in ("crps", "brier"))
    assert f"Clearly better in {better} of 8 comparisons" in browser.each("#verdicts li")[0]

    # Each region and lead time has its own diagram, in which every case counts once.
    counts = browser.each(".counts", "[...e.children].slice(1).map(text => +text.textContent)")
    assert [sum(row) for row in counts] == [720, 720, 288, 288] * 2
    assert min(browser.each(".panel > svg", "e.getBoundingClientRect().width")) > 150
    assert browser.each("html", "e.scrollWidth <= e.clientWidth") == [True]


def test_a_report_of_stations_has_a_map_and_medians(browser, tmp_path):
    models, obs = made.archive()

    obs = obs.where(obs.lat > 0)  # Most stations have no case.

    def at_stations(grid):
        return grid.stack(station=("lat", "lon")).reset_index("station")

    forecasts = {name: fq.Samples(at_stations(members)) for name, members in models.items()}
    shown(
        browser,
        tmp_path,
        fq.verify(forecasts, at_stations(obs), "crps", over="time", reference="b"),
    )
    assert [width > 400 for width in browser.each("img", "e.naturalWidth")] == [True, True]
    expected = made.crps(models["a"], made.observed(obs, models["a"])).mean("time")
    found = [number(cell) for cell in browser.rows(".numbers")[1][2:]]
    np.testing.assert_allclose(found, expected.median(["lat", "lon"]), rtol=5e-4)
    assert browser.rows(".numbers")[-1] == ["", "b", "24", "24"]


def test_variables_with_and_without_levels(browser, tmp_path):
    models, obs = made.archive()
    both = {
        name: xr.Dataset({"z": x.expand_dims(level=[500, 850]), "t2m": x})
        for name, x in {**models, "obs": obs}.items()
    }
    forecasts = {name: fq.Samples(both[name]) for name in models}
    shown(browser, tmp_path, fq.verify(forecasts, both["obs"], "crps", reference="a"))
    names = [row[:2] for row in browser.rows(".card")[1:]]
    assert names == [["z CRPS", "level 500"], ["", "level 850"], ["t2m CRPS", ""]]


@pytest.mark.parametrize("folder", ["format1", "format2"])
def test_stored_reports(folder):
    path = Path(__file__).parents[1] / "verify" / folder / "report.nc"
    report = xr.load_dataset(path, decode_timedelta=True)
    text = fq.plot.page(report)
    crps = next(field for name, field in report.items() if name.endswith("crps"))
    assert [
        value for value in crps.values.flat if value == value and f"{value:#.4g}" not in text
    ] == []


def test_a_single_number_is_a_page_too():
    report = fq.verify(fq.Samples(np.array([[0.0, 2], [1, 5]])), np.array([1.0, 1]), "bias")
    assert "<td>1.000</td>" in fq.plot.page(report)


def test_several_references_and_events_with_their_roc_curves(browser, tmp_path):
    models, obs = made.archive(starts=72)
    members = models["a"][2:30]
    references = ["persistence", "climatology"]
    options = {"thresholds": [">0K", "<-1K"], "reference": references, "weights": None}
    report = fq.verify({"m": fq.Samples(members)}, obs, ["crps", "brier", "roc"], **options)
    shown(browser, tmp_path, report)

    assert browser.each("h3", "e.innerText.trim()") == [f"m against {each}" for each in references]
    facts = dict(
        zip(browser.each("dl:not(.small) dt"), browser.each("dl:not(.small) dd"), strict=True)
    )
    assert facts["Period"].startswith("2020-01-21 to 2020-10-17")
    assert (facts["Units"], facts["Cases"].split()[0]) == ("K", "840")

    truth = made.observed(obs, members).isel(step=1)
    start = obs.sel(time=members.time)
    (persistence,) = (r for r in browser.rows(".numbers") if r[0] == "CRPS of persistence (K)")
    assert number(persistence[-1]) == pytest.approx(float(abs(truth - start).mean()), rel=5e-4)

    chance, happened = (members.isel(step=1) < -1).mean("member"), truth < -1
    hits, others = chance.values[happened.values], chance.values[~happened.values]
    area = stats.mannwhitneyu(hits, others).statistic / (hits.size * others.size)
    panels = browser.each(".panel", "e.textContent")
    assert f"m {area:.2f}" in [text for text in panels if "false alarm rate" in text][-1]
