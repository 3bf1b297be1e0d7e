PYTHON ?= python3
CORES ?= all
BIN := .venv/bin

.PHONY: demo test slow-test slurm-test slurm-plain slurm-accounting benchmark gpu-report lint docs release-record

demo: .venv/installed
	$(BIN)/snakemake results/figures/fig31.pdf --cores $(CORES) --config scale=demo

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadgroup --durations=15

slow-test: .venv/installed
	$(BIN)/pytest -m slow -n 2 --dist loadgroup --durations=15

slurm-test: slurm-plain slurm-accounting

slurm-plain: .venv/installed
	tests/slurm/with-cluster $(BIN)/pytest -m slurm tests/slurm

slurm-accounting: .venv/installed
	tests/slurm/with-cluster --accounting $(BIN)/pytest -m slurm tests/slurm

release-record: .venv/installed
	PYTHONPATH=tests/helpers $(BIN)/python tests/golden/record.py $(REDRAWN)

benchmark: .venv/installed
	PYTHONPATH=.venv/oracles $(BIN)/python tests/benchmarks/peers.py $(ONLY)

gpu-report: .venv/installed
	PYTHONPATH=.venv/oracles $(BIN)/python tests/benchmarks/gpu_report.py $(OPTIONS)

lint: .venv/linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow/rules

docs: .venv/linters
	$(BIN)/sphinx-build --fail-on-warning --keep-going --fresh-env --quiet docs docs/_build
	@echo "Open docs/_build/index.html"

.venv/linters: .venv/installed
	$(BIN)/pip install --quiet --editable ".[lint,docs]"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[test,benchmark]"
	@# An oracle for the tests, kept apart because its own requirements would downgrade others'.
	$(BIN)/pip install --no-deps --upgrade --target .venv/oracles torchattacks==3.5.1
	touch $@
