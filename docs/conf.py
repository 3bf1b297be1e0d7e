"""Sphinx's settings. `make docs` builds the manual."""

import sys
from pathlib import Path

from pygments.lexers.python import PythonLexer
from sphinx.highlighting import lexers

from robustlens.version import __version__

sys.path.insert(0, str(Path(__file__).with_name("tools")))

project, release = "robustlens", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "reference"]
exclude_patterns = ["_build", "_generated", "gallery/*.md"]

myst_heading_anchors = 3
myst_enable_extensions = ["html_image"]
lexers["snakemake"] = PythonLexer()
default_role = "code"  # Docstrings mark code with single backticks.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
toc_object_entries_show_parents = "hide"

html_theme, html_title = "furo", "robustlens"
html_show_copyright = html_copy_source = False
html_static_path, html_css_files = ["tools/manual.css"], ["manual.css"]
