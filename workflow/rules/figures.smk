# These rules make the figures, the tables and the report.

FIGURE = "results/figures/{name}.pdf"
TABLE = "results/tables/{name}.csv"
REPORT = "results/report/index.html"


rule plot_figure:
    input:
        wiring.inputs(FIGURE),
    output:
        FIGURE,
        report(
            "results/figures/{name}.png",
            caption="caption.rst",
            category="Figures",
            labels={"name": "{name}"},
        ),
        multiext("results/figures/{name}", ".csv", ".json"),
    log:
        "results/logs/plot_figure/{name}.log",
    benchmark:
        "results/benchmarks/plot_figure/{name}.tsv"
    wildcard_constraints:
        name=wiring.names(tables=False),
    localrule: True
    params:
        command=wiring.command(with_config=True),
        caption=wiring.caption(),
        spec=wiring.spec(FIGURE),
        code=wiring.code(FIGURE),
    shell:
        STAGE


rule write_table:
    input:
        wiring.inputs(TABLE),
    output:
        report(TABLE, caption="caption.rst", category="Tables", labels={"name": "{name}"}),
        multiext("results/tables/{name}", ".tex", ".md", ".json"),
    log:
        "results/logs/write_table/{name}.log",
    benchmark:
        "results/benchmarks/write_table/{name}.tsv"
    wildcard_constraints:
        name=wiring.names(tables=True),
    localrule: True
    params:
        command=wiring.command(with_config=True),
        caption=wiring.caption(),
        spec=wiring.spec(TABLE),
        code=wiring.code(TABLE),
    shell:
        STAGE


# A workflow that includes this one may well have a report at this path.
if IS_MAIN:

    rule write_report:
        input:
            wiring.inputs(REPORT),
        output:
            REPORT,
            "results/report/index.json",
        log:
            "results/logs/write_report/index.log",
        benchmark:
            "results/benchmarks/write_report/index.tsv"
        localrule: True
        params:
            command=wiring.command(),
            spec=wiring.spec(REPORT),
            code=wiring.code(REPORT),
        shell:
            STAGE
