"""The benchmark's tables as Markdown, and their places in the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
HARDWARE = "**Hardware.** "


def markdown(columns, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (columns, ["---"] * len(columns), *rows))


def rewrite(tables, hardware, docs=DOCS):
    """Replace each table of the manual that has the same header as one of `tables`.

    The hardware paragraph of speed.md is replaced too. Gives the headers that no page has.
    """
    homeless = set(tables)
    for page in sorted(docs.glob("*.md")):
        before = text = page.read_text()
        for columns, rows in tables.items():
            table = markdown(columns, rows)
            header = re.escape(table.splitlines()[0])
            if old := re.search(rf"^{header}\n(\|.*\n)+", text, re.MULTILINE):
                text = text.replace(old[0], table)
                homeless.discard(columns)
        if page.name == "speed.md":
            old = re.search(rf"^{re.escape(HARDWARE)}(.+\n)+", text, re.MULTILINE)
            text = text.replace(old[0], f"{HARDWARE}{hardware}\n")
        if text != before:
            page.write_text(text)
    return homeless
