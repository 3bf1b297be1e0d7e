# These rules train models, and import those that were trained elsewhere.

# Only receipts are outputs, because Snakemake deletes a job's outputs before it reruns the job.
MODEL = "results/models/{dataset}/{arch}/{name}/receipt.json"
CHECKPOINT = "results/downloads/checkpoints/{name}.json"
IMPORTED = "results/imported/{dataset}/{arch}/{name}/receipt.json"


# This rule needs no `code` parameter, because a change of training code changes the model's path.
rule train_model:
    input:
        wiring.inputs(MODEL),
    output:
        MODEL,
    log:
        "results/logs/train_model/{dataset}/{arch}/{name}.log",
    benchmark:
        "results/benchmarks/train_model/{dataset}/{arch}/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    priority: 1
    threads: wiring.training_threads(MODEL)
    resources:
        **wiring.resources(MODEL),
        nodes=1,
    params:
        command=wiring.command(),
        spec=wiring.untracked_spec(MODEL),
    shell:
        STAGE


rule download_checkpoint:
    output:
        CHECKPOINT,
    log:
        "results/logs/download_checkpoint/{name}.log",
    benchmark:
        "results/benchmarks/download_checkpoint/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    localrule: True
    params:
        command=wiring.command(),
        spec=wiring.untracked_spec(CHECKPOINT),
    shell:
        STAGE


rule import_model:
    input:
        wiring.inputs(IMPORTED),
    output:
        IMPORTED,
    log:
        "results/logs/import_model/{dataset}/{arch}/{name}.log",
    benchmark:
        "results/benchmarks/import_model/{dataset}/{arch}/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(IMPORTED),
    params:
        command=wiring.command(),
        spec=wiring.untracked_spec(IMPORTED),
        code=wiring.code(IMPORTED),
    shell:
        STAGE
