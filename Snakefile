# Costly results are named by a digest of their spec, and the catalogue leads from any path back to
# that spec. So each rule has one parameter that matters, and knows no figure by name.

from pathlib import Path

from snakemake.utils import min_version

from robustlens.pipeline.wiring import Wiring

min_version("9.27")


IS_MAIN = Path(workflow.snakefile).resolve() == Path(workflow.main_snakefile).resolve()

# As the main Snakefile, this reads config/config.yaml. Under another one, the settings are its
# config, or one section of that.
wiring = Wiring(workflow, config.get("robustlens", config), IS_MAIN)

# Editing this makes every job stale. Finished models are still not trained again.
# The spec is piped, since a large table's is longer than one argument may be.
STAGE = "printf %s {params.spec:q} | {params.command:q} --log {log:q}"
THREADS = wiring.threads
DIGESTED = "[^/]+-[0-9a-f]+"  # so that no rule claims a file of a workflow that includes this one


if IS_MAIN:

    onstart:
        wiring.check_before_starting()

    rule figure_31:
        input:
            "results/figures/fig31.pdf",

    rule all:
        input:
            wiring.targets,

    # The one job of `robustlens doctor --profile NAME`.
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

    # Snakemake would only say that no rule makes it.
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
