FIGURE = "results/figures/{name}.pdf"
TABLE = "results/tables/{name}.csv"


localrules:
    plot_figure,
    write_table,


rule plot_figure:
    input:
        wiring.inputs(FIGURE),
    output:
        multiext("results/figures/{name}", ".pdf", ".png", ".csv"),
    log:
        "results/logs/plot_figure/{name}.log",
    params:
        spec=wiring.spec(FIGURE),
        code=wiring.code("plot_figure"),
    shell:
        STAGE


rule write_table:
    input:
        wiring.inputs(TABLE),
    output:
        multiext("results/tables/{name}", ".csv", ".tex"),
    log:
        "results/logs/write_table/{name}.log",
    params:
        spec=wiring.spec(TABLE),
        code=wiring.code("write_table"),
    shell:
        STAGE
