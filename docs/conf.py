"""Sphinx's settings for scripts/docs. The source folder is the repository's root, so links work as on GitHub."""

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
