"""One thin module per Snakemake rule: `run` reads a spec, calls the science, writes the result.

Without Snakemake: python -m robustlens.stages [--data-dir DIR] < SPEC.json
"""
