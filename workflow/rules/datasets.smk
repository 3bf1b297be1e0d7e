# These rules download the datasets, and prepare each as one HDF5 file.

SOURCE = "results/downloads/{name}.json"
DATASET = "results/datasets/{name}.h5"


rule download_dataset:
    output:
        SOURCE,
    log:
        "results/logs/download_dataset/{name}.log",
    benchmark:
        "results/benchmarks/download_dataset/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    localrule: True
    params:
        command=wiring.command(),
        spec=wiring.spec(SOURCE),
    shell:
        STAGE


rule prepare_dataset:
    input:
        wiring.inputs(DATASET),
    output:
        DATASET,
    log:
        "results/logs/prepare_dataset/{name}.log",
    benchmark:
        "results/benchmarks/prepare_dataset/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    resources:
        **wiring.resources(DATASET),
    params:
        command=wiring.command(),
        spec=wiring.untracked_spec(DATASET),
        code=wiring.code(DATASET),
    shell:
        STAGE
