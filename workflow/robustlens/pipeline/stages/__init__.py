"""One thin module per Snakemake rule: `run` reads a spec, calls the science, writes the result.

Without Snakemake: python -m robustlens.pipeline.stages [--data-dir DIR] < SPEC.json
"""
