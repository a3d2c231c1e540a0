# Every target sets up .venv first if it has to.
PYTHON ?= python3
STUDY ?= quick
ARGS ?=
# The version that the published figures come from. pyproject.toml gives users a range.
TORCH ?= torch==2.13.0

COMMA := ,
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: help install sweep status report publish ui test test-slow test-gpu lint docs bench bench-gpu

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and \
		sys.exit("ablate needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	@echo "Setting up .venv. The first time takes a few minutes."
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check '$(TORCH)' --editable '.[dev]'
	@touch $@

install: $(INSTALLED) ## set up .venv

sweep: $(INSTALLED) ## train what STUDY is missing, and write its report
	$(BIN)/ablate sweep 'study=$(STUDY)' $(ARGS)

status: $(INSTALLED) ## show where each run of STUDY stands
	$(BIN)/ablate status 'study=$(STUDY)' $(ARGS)

report: $(INSTALLED) ## write the report of STUDY from what has been trained
	$(BIN)/ablate report 'study=$(STUDY)' $(ARGS)

NEW ?= $(wildcard results/$(STUDY))
PUBLISHED := results/published/$(STUDY)
# The published study.yaml comes first, so that its description and notes are kept.
PARTS = $(subst $() ,$(COMMA),$(strip $(wildcard $(PUBLISHED)) $(NEW)))
publish: $(INSTALLED) ## merge the report of STUDY into results/published
	rm -rf results/.merged
	$(BIN)/ablate report 'source=[$(PARTS)]' out=results/.merged
	cd results/.merged && gzip -n9 curves.csv && rm -f report.html figures/*.pdf .generated .ablate-lock
	mkdir -p results/published && rm -rf $(PUBLISHED) && mv results/.merged $(PUBLISHED)

ui: $(INSTALLED) ## open the runs in MLflow
	$(BIN)/ablate ui $(ARGS)

test: $(INSTALLED) ## run the tests, less the slow ones
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m 'not slow and not gpu' $(ARGS)

# Three workers keep two cores busy, since many of these tests wait for Slurm or a signal.
test-slow: $(INSTALLED) ## run the slow tests: kills, Slurm, servers, installs, others' scripts
	$(BIN)/pip install --quiet --disable-pip-version-check '$(TORCH)' --editable '.[libraries]'
	$(BIN)/python -m pytest -q -n 3 --dist loadgroup -p tests.support.groups -m slow -rs $(ARGS)

test-gpu: $(INSTALLED) ## run the tests that need a GPU; they skip without one
	$(BIN)/pytest -q -m gpu -rs tests/gpu $(ARGS)

lint: $(INSTALLED) ## check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p ablate
	$(BIN)/mypy $(filter-out examples/patches/%,$(wildcard examples/*/*.py))
	$(BIN)/mypy --no-warn-return-any $(wildcard examples/patches/*.py)
	$(BIN)/lint-imports

docs: $(INSTALLED) ## bring the generated reference up to date, and build the manual in build/docs
	$(BIN)/python -m tests.manual.generate
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs \
		--doctree-dir build/doctrees . build/docs
	@echo "Open build/docs/index.html"

bench: $(INSTALLED) ## time a training step: the DNC against the `dnc` package, and three cells against JAX
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps dnc
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	$(BIN)/python benchmarks/step.py $(ARGS)
	$(BIN)/python benchmarks/cells.py

bench-gpu: $(INSTALLED) ## time `scan` on a GPU against the loop, a CUDA graph of the loop, and JAX
	$(BIN)/python benchmarks/gpu.py $(ARGS)
