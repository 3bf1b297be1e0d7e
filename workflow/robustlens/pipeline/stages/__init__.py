"""Holds one thin module for each Snakemake rule.

A module's `run` takes a spec, calls the library code that does the work, and writes the result. To
run a stage without Snakemake:

python -m robustlens.pipeline.stages [--data-dir DIR] < SPEC.json
"""
