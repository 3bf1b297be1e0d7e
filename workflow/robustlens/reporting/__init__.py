"""Makes plots, tables, verdicts and the report from stored results, without importing torch."""
