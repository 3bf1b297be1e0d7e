"""Plots, tables, verdicts and the report, from stored results. Nothing here imports torch."""
