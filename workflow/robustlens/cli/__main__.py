"""Runs the `robustlens` command for `python -m robustlens.cli`."""

from robustlens.cli import main

main()
