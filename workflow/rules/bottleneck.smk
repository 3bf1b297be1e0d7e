# These rules find a model's robust and non-robust channels, and visualise them.

DISTILLATION = "results/distillations/{name}.h5"
INVERSION = "results/inversions/{name}.h5"
EMBEDDING = "results/embeddings/{name}.h5"


rule distill_features:
    input:
        wiring.inputs(DISTILLATION),
    output:
        DISTILLATION,
    log:
        "results/logs/distill_features/{name}.log",
    benchmark:
        "results/benchmarks/distill_features/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(DISTILLATION),
    params:
        command=wiring.command(),
        spec=wiring.spec(DISTILLATION),
        code=wiring.code(DISTILLATION),
    shell:
        STAGE


rule invert_features:
    input:
        wiring.inputs(INVERSION),
    output:
        INVERSION,
    log:
        "results/logs/invert_features/{name}.log",
    benchmark:
        "results/benchmarks/invert_features/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(INVERSION),
    params:
        command=wiring.command(),
        spec=wiring.spec(INVERSION),
        code=wiring.code(INVERSION),
    shell:
        STAGE


rule embed_features:
    input:
        wiring.inputs(EMBEDDING),
    output:
        EMBEDDING,
    log:
        "results/logs/embed_features/{name}.log",
    benchmark:
        "results/benchmarks/embed_features/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(EMBEDDING),
    params:
        command=wiring.command(),
        spec=wiring.spec(EMBEDDING),
        code=wiring.code(EMBEDDING),
    shell:
        STAGE
