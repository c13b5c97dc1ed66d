# Needs only Python 3.11 or later, and make. Each environment is built once, and again when its pins change.
PYTHON ?= python3
BIN := .venv/bin
UV := .envs/uv/bin/uv
VLLM := .envs/vllm

.PHONY: demo test test-real lint pins

demo: .venv/.installed
	$(BIN)/pytest --leg demo

test: .venv/.installed
	$(BIN)/pytest -n 3 $(ARGS)

test-real: .venv/.installed $(VLLM)/.installed
	ABGATE_TEST_VLLM=$(abspath $(VLLM)) $(BIN)/pytest -m real $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins: $(UV)
	$(UV) pip compile -q --python-version 3.11 --no-header --no-annotate pyproject.toml --extra demo --group dev -o requirements/dev.txt
	$(UV) pip compile -q --python-version 3.11 --no-header --no-annotate requirements/vllm.in -o requirements/vllm.txt

$(UV):
	$(PYTHON) -m venv .envs/uv
	.envs/uv/bin/pip install -q uv==0.13.15

.venv/.installed: pyproject.toml requirements/dev.txt | $(UV)
	$(UV) venv -q --allow-existing --python .envs/uv/bin/python .venv
	$(UV) pip sync -q --compile-bytecode --python .venv requirements/dev.txt
	$(UV) pip install -q --python .venv --no-deps --no-build-isolation -e .
	touch $@

$(VLLM)/.installed: requirements/vllm.txt | $(UV)
	$(UV) venv -q --allow-existing --python .envs/uv/bin/python $(VLLM)
	$(UV) pip sync -q --python $(VLLM) requirements/vllm.txt
	touch $@
