# Only receipts are outputs, because Snakemake deletes a job's outputs before it reruns the job.
MODEL = "results/models/{dataset}/{arch}/{name}/receipt.json"
IMPORTED = "results/imported/{dataset}/{arch}/{name}/receipt.json"


# No code parameter: only specs.TRAINING_REVISION retrains.
rule train_model:
    input:
        wiring.inputs(MODEL),
    output:
        MODEL,
    log:
        "results/logs/train_model/{dataset}/{arch}/{name}.log",
    priority: 1
    threads: THREADS
    params:
        spec=wiring.untracked_spec(MODEL),
    shell:
        STAGE


rule import_model:
    input:
        wiring.inputs(IMPORTED),
    output:
        IMPORTED,
    log:
        "results/logs/import_model/{dataset}/{arch}/{name}.log",
    threads: THREADS
    params:
        spec=wiring.untracked_spec(IMPORTED),
        code=wiring.code("import_model"),
    shell:
        STAGE + " {DATA_DIR:q}"
