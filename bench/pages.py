"""The benchmark's tables as Markdown, and their places in the manual and in bench/README.md."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MANUAL, DETAILS = "docs/speed.md", "bench/README.md"
HARDWARE = "**Hardware.** "


def markdown(columns, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (columns, ["---"] * len(columns), *rows))


def without_targets(columns, rows):
    kept = [index for index, column in enumerate(columns) if column != "Bar"]
    return [columns[index] for index in kept], [[row[index] for index in kept] for row in rows]


def rewrite(tables, hardware, root=ROOT):
    """Replace each table of the two pages that has the same header as one of `tables`.

    The manual's tables have no column of targets, and its hardware paragraph is replaced too. Gives
    the headers that neither page has.
    """
    homeless = set(tables)
    for page in (MANUAL, DETAILS):
        text = (root / page).read_text(encoding="utf-8")
        for columns, rows in tables.items():
            shown = without_targets(columns, rows) if page == MANUAL else (columns, rows)
            table = markdown(*shown)
            header = re.escape(table.splitlines()[0])
            if old := re.search(rf"^{header}\n(\|.*\n)+", text, re.MULTILINE):
                text = text.replace(old[0], table)
                homeless.discard(columns)
        if old := re.search(rf"^{re.escape(HARDWARE)}(.+\n)+", text, re.MULTILINE):
            text = text.replace(old[0], f"{HARDWARE}{hardware}\n")
        (root / page).write_text(text, encoding="utf-8")
    return homeless
