"""Sphinx's settings for scripts/docs. The source folder is the repository's root, so links work as on GitHub."""

import inspect
from typing import Any

from sphinx.application import Sphinx

project = "polykern"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "docs/*.rst"]
exclude_patterns = [".*", "crates", "target"]
myst_heading_anchors = 4
default_role = "code"
autodoc_default_options = {"members": True, "imported-members": True}
autodoc_typehints = "none"
html_theme = "furo"
html_title = "polykern"
html_show_copyright = False


def add_constructor(app: Sphinx, what: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """The sparse layers of a kind share a constructor, whose docstring describes their arguments."""
    if what == "class" and getattr(member.__init__, "__module__", "").startswith("polykern"):
        lines += ["", *inspect.cleandoc(member.__init__.__doc__ or "").splitlines()]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", add_constructor, priority=400)  # before napoleon reads the lines
