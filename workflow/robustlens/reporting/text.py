"""Labels as they go into a CSV or a LaTeX file."""

import re

import pandas as pd

ASCII = {"ℓ∞": "linf", "ℓ₂": "l2", "ε": "eps", "β": "beta", "\n": ", "}  # noqa: RUF001
# A spreadsheet runs text that starts so, unless it is a number or follows an apostrophe.
FORMULA = r"^(?!-?[\d.]+$)([-+=@\t\r])"
LATEX = {
    "ℓ∞": r"$\ell_\infty$",  # noqa: RUF001
    "ℓ₂": r"$\ell_2$",
    "ε": r"$\epsilon$",
    "β": r"$\beta$",
    "≤": r"$\le$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
} | {character: f"\\{character}" for character in "&%$#_{}"}


def _as_symbol(text: str) -> str:
    """A pattern for it. A Greek letter within a word is no symbol."""
    return rf"(?<![^\W\d_]){text}(?![^\W\d_])" if text.isalpha() else re.escape(text)


def to_latex(text: str) -> str:
    return re.sub("|".join(map(_as_symbol, LATEX)), lambda found: LATEX[found[0]], text)


def to_csv(numbers: pd.DataFrame) -> str:
    """Symbols are spelt out, so that rows are easy to select. An undefined value is left empty."""
    words = {_as_symbol(symbol): word for symbol, word in ASCII.items()}
    spelt = numbers.replace(words, regex=True).replace(FORMULA, r"'\1", regex=True)
    spelt.columns = [re.sub(FORMULA, r"'\1", str(name)) for name in spelt.columns]
    return spelt.to_csv(index=False, float_format="%.8g", lineterminator="\n")
