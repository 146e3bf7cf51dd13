"""Sphinx's settings for the manual's site, which `make docs` builds.

The source folder is the repository's root, so that links to the changelog and to the READMEs of
bench/ and examples/ work both on the site and in the Markdown files.
"""

import inspect
import re

from sphinx.application import Sphinx

import fastuq

project = "fastuq"
release = fastuq.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_argparse_cli"]

root_doc = "docs/index"
include_patterns = [
    "docs/**",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "bench/README.md",
    "examples/*/README.md",
]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 3
smartquotes = False  # It would turn the two hyphens of a flag into a dash.
default_role = "literal"  # Docstrings and help texts put code in single backticks.
highlight_language = "none"  # For blocks that name no language, such as the usage of a command.

autodoc_default_options = {"members": True, "inherited-members": "tuple"}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"
napoleon_custom_sections = ["Returns"]  # As plain text: a colon in it does not follow a type.
napoleon_use_param = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fastuq {release}"
html_copy_source = False
html_show_copyright = False
html_extra_path = ["site/index.html"]
html_static_path = ["site/manual.css"]
html_css_files = ["manual.css"]


def escape_formulas(
    app: Sphinx, kind: str, name: str, documented: object, options: object, lines: list[str]
) -> None:
    """Outside backticks, a docstring's | and * are plain characters, as in |x − y| or a glob."""
    text = re.sub(
        r"`+[^`]*`+|^ *>>>.*|([|*])",
        lambda found: rf"\{found[1]}" if found[1] else found[0],
        "\n".join(lines),
        flags=re.MULTILINE,
    )
    lines[:] = text.split("\n")


def skip_member(
    app: Sphinx, owner: str, name: str, member: object, skip: bool, options: object
) -> bool | None:
    """Of a class, list methods and properties, but not those that only the engine calls."""
    if owner != "class":
        return None
    function = member.fget if isinstance(member, property) else member
    if not inspect.isfunction(function) or function.__module__.startswith("fastuq._scores."):
        return True
    return None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", escape_formulas, priority=400)  # Before Napoleon.
    app.connect("autodoc-skip-member", skip_member)
