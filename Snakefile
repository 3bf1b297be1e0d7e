# Builds the figures and tables, and every result that they need.
#
# A costly result is named by a digest of its spec (the description of that result), and the
# catalogue finds the spec for any path. So a rule only hands a spec to its stage, and no rule
# knows a figure by name.

from pathlib import Path

from snakemake.utils import min_version

from robustlens.pipeline.wiring import Wiring

min_version("9.27")


IS_MAIN = Path(workflow.snakefile).resolve() == Path(workflow.main_snakefile).resolve()

# As the main Snakefile, this reads config/config.yaml. When another workflow includes it, the
# settings are the `robustlens` section of that workflow's config, or else its whole config.
wiring = Wiring(workflow, config.get("robustlens", config), IS_MAIN)

# Editing this shell line makes every job stale, though finished models are not trained again.
# The spec is piped in, since a large table's spec is longer than one argument may be.
STAGE = "printf %s {params.spec:q} | {params.command:q} --log {log:q}"
THREADS = wiring.threads
# Names must end in a digest, so that no rule claims a file of a workflow that includes this one.
DIGESTED = "[^/]+-[0-9a-f]+"


if IS_MAIN:

    onstart:
        wiring.check_before_starting()

    rule figure_31:
        input:
            "results/figures/fig31.pdf",

    rule all:
        input:
            wiring.targets,

    # This is the only job that `robustlens doctor --profile NAME` runs.
    rule examine_device:
        output:
            "results/doctor/report.json",
        threads: THREADS
        resources:
            **wiring.doctors_resources(),
        params:
            command=wiring.doctors_command,
        shell:
            "{params.command:q} --report {output:q}"

    # This rule explains an unknown target. Snakemake would only say that no rule makes the file.
    rule misspelt_target:
        input:
            wiring.refuse,
        output:
            "{target}",
        wildcard_constraints:
            target=r"(?!results/(?:figures|tables)/)(?:[^/.]+|.+\.(?:pdf|png|csv|tex|md))",


include: "workflow/rules/datasets.smk"
include: "workflow/rules/models.smk"
include: "workflow/rules/measurements.smk"
include: "workflow/rules/audits.smk"
include: "workflow/rules/bottleneck.smk"
include: "workflow/rules/figures.smk"
