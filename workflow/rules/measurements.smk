# These rules attack a model, record its activations, and compare its layers.

EVALUATION = "results/evaluations/{name}.h5"
ACTIVATIONS = "results/activations/{name}.h5"
COMPARISON = "results/comparisons/{name}.h5"


rule evaluate_attack:
    input:
        wiring.inputs(EVALUATION),
    output:
        EVALUATION,
    log:
        "results/logs/evaluate_attack/{name}.log",
    benchmark:
        "results/benchmarks/evaluate_attack/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(EVALUATION),
    params:
        command=wiring.command(),
        spec=wiring.spec(EVALUATION),
        code=wiring.code(EVALUATION),
    shell:
        STAGE


rule extract_activations:
    input:
        wiring.inputs(ACTIVATIONS),
    output:
        ACTIVATIONS,
    log:
        "results/logs/extract_activations/{name}.log",
    benchmark:
        "results/benchmarks/extract_activations/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(ACTIVATIONS),
    params:
        command=wiring.command(),
        spec=wiring.spec(ACTIVATIONS),
        code=wiring.code(ACTIVATIONS),
    shell:
        STAGE


rule compare_layers:
    input:
        wiring.inputs(COMPARISON),
    output:
        COMPARISON,
    log:
        "results/logs/compare_layers/{name}.log",
    benchmark:
        "results/benchmarks/compare_layers/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(COMPARISON),
    params:
        command=wiring.command(),
        spec=wiring.spec(COMPARISON),
        code=wiring.code(COMPARISON),
    shell:
        STAGE
