FIGURE = "results/figures/{name}.pdf"
TABLE = "results/tables/{name}.csv"


rule plot_figure:
    input:
        wiring.inputs(FIGURE),
    output:
        multiext("results/figures/{name}", ".pdf", ".png", ".csv", ".json"),
    log:
        "results/logs/plot_figure/{name}.log",
    benchmark:
        "results/benchmarks/plot_figure/{name}.tsv"
    wildcard_constraints:
        name=wiring.names(tables=False),
    localrule: True
    params:
        command=wiring.command(),
        spec=wiring.spec(FIGURE),
        code=wiring.code("plot_figure"),
    shell:
        STAGE


rule write_table:
    input:
        wiring.inputs(TABLE),
    output:
        multiext("results/tables/{name}", ".csv", ".tex", ".json"),
    log:
        "results/logs/write_table/{name}.log",
    benchmark:
        "results/benchmarks/write_table/{name}.tsv"
    wildcard_constraints:
        name=wiring.names(tables=True),
    localrule: True
    params:
        command=wiring.command(),
        spec=wiring.spec(TABLE),
        code=wiring.code("write_table"),
    shell:
        STAGE
