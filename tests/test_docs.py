"""The manual's Python blocks run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
OPTIONAL = {
    *("catboost", "cfgrib", "distributed", "eccodes", "sklearn", "stochtree", "torch"),
    *("properscoring", "scores", "scoringrules", "xskillscore"),
}


def script(page):
    """The page's Python blocks, each line where it is in the page, for readable tracebacks."""
    text, lines = page.read_text(encoding="utf-8"), []
    for block in FENCED.finditer(text):
        indent, language, code = block.groups()
        if language == "python":
            lines += [""] * (text.count("\n", 0, block.start(3)) - len(lines))
            lines += [line.removeprefix(indent) for line in code.splitlines()]
    return "\n".join(lines)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ +(.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))


@pytest.mark.parametrize("page", [page for page in PAGES if script(page)], ids=lambda p: p.name)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    source, folder = tmp_path / f"{page.stem}.py", tmp_path / "empty"
    source.write_text(script(page), encoding="utf-8")
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MPLBACKEND", "agg")
    try:
        runpy.run_path(str(source), run_name="__main__")
    except ImportError as error:
        for absent in OPTIONAL & {error.name, *re.findall(r"needs (\w+)", str(error))}:
            pytest.skip(f"needs {absent}")
        raise


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if ":" not in link and not resolves(page, link)] == []
