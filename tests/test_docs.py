"""The manual's Python blocks run, its commands parse, and its links lead somewhere."""

import argparse
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import fastuq
from bench import pages
from fastuq._cli.parser import build_parser, parse

ROOT = Path(__file__).resolve().parents[1]
PATTERNS = ("*.md", "docs/**/*.md", "bench/README.md", "examples/*/README.md")
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]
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


def commands(page):
    """The words after `fastuq` of each command in the page's shell blocks."""
    for _, language, code in FENCED.findall(page.read_text(encoding="utf-8")):
        if language == "sh":
            for line in re.findall(r"^fastuq (.*)", code.replace("\\\n", ""), re.MULTILINE):
                yield shlex.split(line, comments=True)


def name(page):
    return str(page.relative_to(ROOT))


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


# The tutorials need the demo's files, so test_tutorials.py runs them.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if script(page) and not page.match("tutorial-*")], ids=name
)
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


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=name)
def test_commands_parse(page):
    for words in commands(page):
        assert parse(words).warnings == []


def test_every_flag_has_help_for_the_command_reference():
    (subparsers,) = (
        a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)
    )
    for command, parser in subparsers.choices.items():
        assert [action.dest for action in parser._actions if not action.help] == [], command


def test_the_api_reference_has_every_public_name():
    text = (ROOT / "docs/reference/api.rst").read_text(encoding="utf-8")
    listed = re.findall(r"^\.\. auto\w+:: (?:fastuq\.)?(\w+)$", text, re.MULTILINE)
    assert sorted(listed) == sorted(set(fastuq.__all__) - {"__version__"})


def test_pages_that_the_code_names_exist():
    folders = ("fastuq", "csrc", "tests", "bench", "tools", "examples")
    sources = [path for each in folders for path in (ROOT / each).rglob("*")]
    named = {
        (page, name(path))
        for path in sources
        if path.suffix in (".py", ".c", ".h", ".sh")
        for page in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))
    }
    assert sorted(each for each in named if not (ROOT / each[0]).exists()) == []


def test_files_that_contributing_names_exist():
    folders = ("fastuq", "csrc", "tests", "bench", "tools")
    present = [path.as_posix() for each in folders for path in (ROOT / each).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", prose(ROOT / "CONTRIBUTING.md"))
    assert named
    assert [each for each in named if not any(p.endswith(f"/{each}") for p in present)] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if ":" not in link and not resolves(page, link)] == []


def test_benchmarks_replace_their_tables_and_keep_targets_out_of_the_manual(tmp_path):
    for page in (pages.MANUAL, pages.DETAILS):
        (tmp_path / page).parent.mkdir()
        shutil.copy(ROOT / page, tmp_path / page)
    tables = {
        ("Case", "fastuq, ns", "Rival", "Rival, ns", "Ratio", "Bar"): [tuple("abcdef")],
        ("Check", "Measured", "Bar"): [tuple("xyz")],
        ("Unknown",): [("u",)],
    }
    assert pages.rewrite(tables, "An abacus.", tmp_path) == {("Unknown",)}
    manual, details = ((tmp_path / p).read_text("utf-8") for p in (pages.MANUAL, pages.DETAILS))
    assert "--- |\n| a | b | c | d | e |\n\n" in manual and "**Hardware.** An abacus.\n" in manual
    assert "--- |\n| x | y | z |\n\n" in details
