# Needs only Python 3.11 or later, and make. Each environment is built once, and again when its pins change.
PYTHON ?= python3
BIN := .venv/bin
UV := .envs/uv/bin/uv
VLLM := .envs/vllm
GYM := .envs/gym

.PHONY: demo demo-routing test test-real lint pins

demo: .venv/.installed
	$(BIN)/pytest --leg demo

demo-routing: .venv/.installed $(GYM)/.installed
	$(BIN)/pytest --leg demo-routing

test: .venv/.installed
	$(BIN)/pytest -n 3 $(ARGS)

test-real: .venv/.installed $(VLLM)/.installed $(GYM)/.installed
	$(BIN)/pytest -m real $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins: $(UV)
	$(UV) pip compile -q --python-version 3.11 --no-header --no-annotate pyproject.toml --extra demo --extra switchyard --group dev -o requirements/dev.txt
	$(UV) pip compile -q --python-version 3.11 --no-header --no-annotate requirements/vllm.in -o requirements/vllm.txt
	$(UV) pip compile -q --python-version 3.13.14 --no-header --no-annotate requirements/gym.in -o requirements/gym.txt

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

# Gym needs Python 3.13.14 or later: GYM_PYTHON, an installed one, conda-forge's, or else one that uv downloads.
$(GYM)/.installed: requirements/gym.txt | $(UV)
	python='$(GYM_PYTHON)'; wanted='>=3.13.14,<3.14'; \
	[ -n "$$python" ] || python=$$($(UV) python find --no-project --system "$$wanted" 2>/dev/null) || { \
		conda=$$(command -v micromamba || command -v mamba || command -v conda) && \
		$$conda create -q -y -p $(abspath .envs/python3.13) --override-channels -c conda-forge "python$$wanted" && \
		python=.envs/python3.13/bin/python; }; \
	$(UV) venv -q --clear --python "$${python:-$$wanted}" $(GYM)
	$(UV) pip sync -q --python $(GYM) requirements/gym.txt
	touch $@
