"""Redraw docs/pictures/ by running the tutorials' own commands and code.

    python tools/draw_pictures.py

The screenshot of the HTML page needs chromium. The picture of real data needs GloFAS's files in
$FASTUQ_DATA/glofas. Either is left as it is where those are missing. The maps need the extra `maps`
and, without a network, CARTOPY_DATA_DIR set to a copy of Natural Earth, such as share/cartopy of
conda-forge's cartopy_offlinedata.
"""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import xarray as xr

import fastuq as fq
from fastuq._cli import main

DOCS = Path(__file__).resolve().parents[1] / "docs"
GLOFAS_CREDIT = (
    "Contains modified Copernicus Emergency Management Service information 2024:\n"
    "GloFAS reforecasts (Zsoter et al. 2020) and reanalysis (Harrigan et al. 2021), point G0554"
)
GLOFAS_COMMANDS = """
fastuq fit reforecast.nc --obs reanalysis.nc --cross-validate --hindcast calibrated.nc
fastuq verify --model raw=reforecast.nc --model calibrated=calibrated.nc --obs reanalysis.nc \\
    --reference persistence --reference climatology -o glofas.nc
"""


def run(commands: str) -> None:
    for command in commands.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(command) or [""]
        if program == "fastuq" and arguments != ["demo"] and main([*arguments, "--quiet"]):
            sys.exit(f"failed: {command}")


def follow(tutorial: Path) -> None:
    def blocks(language: str) -> str:
        text = tutorial.read_text(encoding="utf-8")
        return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))

    run(blocks("sh"))
    exec(compile(blocks("python"), tutorial.name, "exec"), {})


def photograph_page(browser: str) -> None:
    run("fastuq plot report.nc --overwrite -o report.html")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    window = ["--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=1020,985"]
    files = ["--user-data-dir=profile", "--screenshot=report-page.png"]
    page = Path("report.html").resolve().as_uri()
    subprocess.run([browser, *offline, *window, *files, page], check=True, capture_output=True)


def draw_glofas(folder: Path) -> None:
    for kind in ("reforecast", "reanalysis"):
        Path(f"{kind}.nc").symlink_to(next(folder.glob(f"*_{kind}_G0554.nc")))
    run(GLOFAS_COMMANDS)
    report = xr.load_dataset("glofas.nc", decode_timedelta=True)
    report.crps.attrs["long_name"] = "CRPS of GloFAS's daily river discharge"
    figure = fq.plot.scores(report, "crps")
    figure.supxlabel(GLOFAS_CREDIT, size="x-small", color="0.35")
    figure.savefig("glofas.png", dpi=130, bbox_inches="tight")


if __name__ == "__main__":
    glofas = Path(os.environ.get("FASTUQ_DATA", "")).resolve() / "glofas"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        run("fastuq demo -o .")
        for tutorial in sorted(DOCS.glob("tutorial-*.md")):
            follow(tutorial)
        if browser := shutil.which("chromium"):
            photograph_page(browser)
        if glofas.is_dir():
            draw_glofas(glofas)
        for picture in sorted(Path().glob("*.png")):
            print("wrote", shutil.copy(picture, DOCS / "pictures"))
