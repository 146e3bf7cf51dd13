"""The tutorials' commands run on the demo's files, and print what the pages say."""

import re
import shlex
from pathlib import Path

import pytest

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
    commands = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    assert commands[:2] == ["fastuq demo", "cd fastuq-demo"]
    for command in commands[2:]:
        assert main(shlex.split(command)[1:]) == 0, capsys.readouterr().err
    printed, warnings = capsys.readouterr()
    assert warnings == ""
    for line in "".join(blocks(page, "text")).splitlines():
        assert any(agrees(line, each) for each in printed.splitlines()), line
    for picture in re.findall(r"!\[.*\]\((.+)\)", page.read_text(encoding="utf-8")):
        assert (demo_folder / picture).exists()
