PYTHON ?= python$(shell cat .python-version)
BIN := $(CURDIR)/.venv/bin
COLAB := $(CURDIR)/.venv-colab/bin/kdigits
INSTALL := "$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test colab reference

demo: .venv/installed
	rm -rf demo
	"$(BIN)/kdigits" init demo --practice sample
	cd demo && "$(BIN)/kdigits" tune experiments/cnn.toml experiments/svm.toml experiments/knn.toml --trials 4
	cd demo && "$(BIN)/kdigits" leaderboard
	cd demo && "$(BIN)/kdigits" submit --ensemble top3

test: .venv/installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 "$(BIN)/pytest" -n 2  # idle threads would spin

# The main job, on the lowest versions that are allowed.
colab: .venv-colab/installed
	rm -rf demo
	"$(COLAB)" init demo --practice sample
	printf '\n[params]\nepochs = 2\n' >> demo/experiments/cnn.toml
	cd demo && "$(COLAB)" tune experiments/cnn.toml experiments/svm.toml experiments/knn.toml --trials 1
	cd demo && "$(COLAB)" leaderboard
	cd demo && "$(COLAB)" submit --ensemble top3
	cd demo && "$(COLAB)" export model
	cd demo && "$(COLAB)" predict data/test.csv --model model | cmp - submissions/*.csv

reference: .venv/installed
	"$(BIN)/python" -m docs.reference > docs/reference.md

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[dev]"
	touch .venv/installed $@

.venv-colab/installed: pyproject.toml constraints-colab.txt
	$(PYTHON) -m venv .venv-colab
	.venv-colab/bin/python -m pip install --quiet --no-compile --constraint constraints-colab.txt --editable .
	touch $@
