# Costly results are named by a digest of their spec, and the catalogue leads from any path back to
# that spec. So each rule has one parameter that matters, and knows no figure by name.

import sys
from pathlib import Path

from snakemake.utils import min_version

from robustlens.wiring import Wiring

min_version("9.27")


configfile: Path(workflow.snakefile).parent / "config" / "config.yaml"


wiring = Wiring(workflow)

# Editing this makes every job stale. Finished models are still not trained again.
# The spec is piped, since a large table's is longer than one argument may be.
STAGE = (
    "printf %s {params.spec:q} | {sys.executable:q} -m robustlens.stages --log {log:q} {OPTIONS:q}"
)
OPTIONS = wiring.options
THREADS = wiring.threads


wildcard_constraints:
    name="[^/]+",


onstart:
    wiring.check_limits()


rule figure_31:
    default_target: True
    input:
        "results/figures/fig31.pdf",


rule all:
    input:
        wiring.targets,


include: "workflow/rules/datasets.smk"
include: "workflow/rules/models.smk"
include: "workflow/rules/measurements.smk"
include: "workflow/rules/bottleneck.smk"
include: "workflow/rules/figures.smk"


wiring.check_targets()
