# These rules test a model's robustness: audits, transfer, corruptions and certificates.

AUDIT = "results/audits/{name}.h5"
TRANSFER = "results/transfers/{name}.h5"
CORRUPTIONS = "results/corruptions/{name}.h5"
CERTIFICATES = "results/certificates/{name}.h5"


rule audit_model:
    input:
        wiring.inputs(AUDIT),
    output:
        AUDIT,
    log:
        "results/logs/audit_model/{name}.log",
    benchmark:
        "results/benchmarks/audit_model/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(AUDIT),
    params:
        command=wiring.command(),
        spec=wiring.spec(AUDIT),
        code=wiring.code(AUDIT),
    shell:
        STAGE


rule transfer_attacks:
    input:
        wiring.inputs(TRANSFER),
    output:
        TRANSFER,
    log:
        "results/logs/transfer_attacks/{name}.log",
    benchmark:
        "results/benchmarks/transfer_attacks/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(TRANSFER),
    params:
        command=wiring.command(),
        spec=wiring.spec(TRANSFER),
        code=wiring.code(TRANSFER),
    shell:
        STAGE


rule evaluate_corruptions:
    input:
        wiring.inputs(CORRUPTIONS),
    output:
        CORRUPTIONS,
    log:
        "results/logs/evaluate_corruptions/{name}.log",
    benchmark:
        "results/benchmarks/evaluate_corruptions/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(CORRUPTIONS),
    params:
        command=wiring.command(),
        spec=wiring.untracked_spec(CORRUPTIONS),
        code=wiring.code(CORRUPTIONS),
    shell:
        STAGE


rule certify_model:
    input:
        wiring.inputs(CERTIFICATES),
    output:
        CERTIFICATES,
    log:
        "results/logs/certify_model/{name}.log",
    benchmark:
        "results/benchmarks/certify_model/{name}.tsv"
    wildcard_constraints:
        name=DIGESTED,
    threads: THREADS
    resources:
        **wiring.resources(CERTIFICATES),
    params:
        command=wiring.command(),
        spec=wiring.spec(CERTIFICATES),
        code=wiring.code(CERTIFICATES),
    shell:
        STAGE
