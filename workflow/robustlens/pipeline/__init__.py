"""Runs a study with Snakemake, and works out what is stale, what jobs cost and what is unused."""
