"""Formats and escapes text for CSV, Markdown, LaTeX and HTML files."""

import base64
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2
import pandas as pd

from robustlens.version import __version__

ASCII = {
    "ℓ∞": "linf",
    "ℓ₂": "l2",
    "ℓ₁": "l1",
    "ℓ₀": "l0",
    "°": " degrees",
    "ε": "eps",
    "β": "beta",
    "\n": ", ",
}
# A spreadsheet runs a cell that starts with one of these characters as a formula, unless the cell
# is a number. A leading apostrophe prevents that.
FORMULA = r"^(?!-?[\d.]+$)([-+=@\t\r])"
GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθκλμνξπρστφχψω"
}
LATEX = {
    "ℓ∞": r"$\ell_\infty$",
    "ℓ₂": r"$\ell_2$",
    "ℓ₁": r"$\ell_1$",
    "ℓ₀": r"$\ell_0$",
    "°": r"$^\circ$",
    "≤": r"$\le$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, a bare [ would open an argument of the line break.
    "*": "{*}",
    "±": r"$\pm$",
    "≥": r"$\ge$",
    "\n": " ",
    **{letter: f"$\\{name}$" for letter, name in GREEK.items()},
} | {character: f"\\{character}" for character in "&%$#_{}"}


class Bold(str):
    """A `Bold` is the text of a cell that is printed in bold."""


def _as_symbol(text: str) -> str:
    """Return a regular expression that matches the symbol, but not a Greek letter within a word."""
    return rf"(?<![^\W\d_]){text}(?![^\W\d_])" if text.isalpha() else re.escape(text)


def to_latex(text: str) -> str:
    """Escape plain text for LaTeX, and write its symbols as mathematics."""
    latex = re.sub("|".join(map(_as_symbol, LATEX)), lambda match: LATEX[match[0]], text)
    return rf"\textbf{{{latex}}}" if isinstance(text, Bold) else latex


def to_markdown(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 0) -> str:
    """Return a Markdown table with its cells escaped.

    If `left` is given, that many columns hold text, and the rest hold numbers and are
    right-aligned.
    """

    def escaped(cell: str) -> str:
        text = re.sub(r"[\\`*_{}\[\]<>|~&$!#]", r"\\\g<0>", " ".join(cell.split()))
        return f"**{text}**" if isinstance(cell, Bold) else text

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |\n"

    rule = "|".join("---:" if 0 < left <= column else "---" for column in range(len(headings)))
    return f"{line(headings)}|{rule}|\n{''.join(map(line, rows))}"


def to_csv(numbers: pd.DataFrame, spells_out: bool = True) -> str:
    """Return the frame as CSV text that a spreadsheet can open safely.

    With `spells_out`, symbols such as ε are spelt in ASCII, so that rows are easy to select. An
    undefined value is left empty.
    """
    words = {_as_symbol(symbol): word for symbol, word in ASCII.items()}
    spelt = numbers.replace(words, regex=True) if spells_out else numbers
    spelt = spelt.replace(FORMULA, r"'\1", regex=True)
    spelt.columns = [re.sub(FORMULA, r"'\1", str(name)) for name in spelt.columns]
    return spelt.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def render_template(template: str, **values: Any) -> str:
    """Render an HTML template of this package with `values`, escaping all their text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("robustlens.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template(template).render(version=__version__, **values)


def as_base64(content: bytes) -> str:
    """Encode bytes as base64 text, to embed them in a page."""
    return base64.b64encode(content).decode()
