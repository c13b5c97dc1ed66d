# Needs only Python 3.11 or later, and make. Each environment is built once, and again when its pins change.
PYTHON ?= python3
BIN := .venv/bin
UV := .envs/uv/bin/uv
HEAVY := $(foreach name,vllm gym lm-eval sglang sglang-0.5 dynamo bfcl actionlint smg-1.12 templates,.envs/$(name)/.installed)
CONDA := $(firstword $(shell command -v micromamba; command -v mamba; command -v conda; true))
REQUIRE_CONDA = $(if $(CONDA),,$(error $@ needs conda-forge: install micromamba))
FROM_CONDA_FORGE = $(CONDA) create -q -y --override-channels -c conda-forge -p
COMPILE := $(UV) pip compile -q --no-header --no-annotate --python-version

.PHONY: demo demo-real demo-engine demo-routing test test-slow test-real bench stacks lint pins

demo: .venv/.installed
	$(BIN)/pytest --leg demo

demo-real: .venv/.installed .envs/sglang/.installed .envs/bfcl/.installed
	$(BIN)/pytest --leg demo-real
	$(BIN)/pytest --leg demo-real-tau2

demo-engine: .venv/.installed .envs/sglang-0.5/.installed
	$(BIN)/pytest --leg demo-engine

demo-routing: .venv/.installed .envs/gym/.installed
	$(BIN)/pytest --leg demo-routing

test: .venv/.installed
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-slow: .venv/.installed
	$(BIN)/pytest -m "slow and not heavy" -n 4 --dist worksteal $(ARGS)

# An engine takes gigabytes of memory, so only two of these tests run at a time.
test-real: .venv/.installed $(HEAVY)
	$(BIN)/pytest -m heavy -n 2 --maxschedchunk 1 $(ARGS)

bench: .venv/.installed $(foreach name,gym vllm bfcl templates,.envs/$(name)/.installed)
	for name in $(or $(ONLY),slots cpu tap recording cross_check requests rerun scale largest gym markups gym_domains bfcl bfcl_calibration pooling logprobs_calibration); do $(BIN)/python -m benchmarks.$$name || exit; done

stacks: .venv/.installed $(foreach name,vllm sglang dynamo litellm templates,.envs/$(name)/.installed)
	$(BIN)/python -m benchmarks.stacks

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins: $(UV)
	$(COMPILE) 3.11 pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(COMPILE) 3.11 requirements/vllm.in -o requirements/vllm.txt
	$(COMPILE) 3.11 requirements/lm-eval.in -o requirements/lm-eval.txt
	$(COMPILE) 3.11 requirements/sglang.in -c requirements/vllm.txt -o requirements/sglang.txt
	$(COMPILE) 3.11 requirements/litellm.in -o requirements/litellm.txt
	$(COMPILE) 3.11 requirements/bfcl.in -o requirements/bfcl.txt
	$(COMPILE) 3.11 requirements/dynamo.in -o requirements/dynamo.txt
	$(COMPILE) 3.11 requirements/smg-1.12.in -o requirements/smg-1.12.txt
	$(COMPILE) 3.11 --no-deps requirements/templates.in -o requirements/templates.txt
	$(COMPILE) 3.13.14 requirements/gym.in -o requirements/gym.txt

$(UV):
	$(PYTHON) -m venv .envs/uv
	.envs/uv/bin/pip install -q uv==0.13.15

.venv/.installed: pyproject.toml requirements/dev.txt | $(UV)
	$(UV) venv -q --allow-existing --python .envs/uv/bin/python .venv
	$(UV) pip sync -q --compile-bytecode --python .venv requirements/dev.txt
	$(UV) pip install -q --python .venv --no-deps --no-build-isolation -e .
	touch $@

.envs/%/.installed: requirements/%.txt | $(UV)
	$(UV) venv -q --allow-existing --python .envs/uv/bin/python $(@D)
	$(UV) pip sync -q --python $(@D) $<
	touch $@

# Gym needs Python 3.13.14 or later: GYM_PYTHON, an installed one, conda-forge's, or else one that uv downloads.
.envs/gym/.installed: requirements/gym.txt | $(UV)
	@python='$(GYM_PYTHON)'; wanted='>=3.13.14,<3.14'; \
	[ -n "$$python" ] || python=$$($(UV) python find --no-project --system "$$wanted" 2>/dev/null) || [ -z '$(CONDA)' ] || { \
		$(FROM_CONDA_FORGE) $(abspath .envs/python3.13) "python$$wanted" && python=.envs/python3.13/bin/python; }; \
	$(UV) venv -q --clear --python "$${python:-$$wanted}" $(@D)
	$(UV) pip sync -q --python $(@D) $<
	touch $@

# SGLang runs only on a CPU here, so it borrows vLLM's torch in place of 10 GB of its own.
.envs/sglang/.installed: SGLANG := 1.0.1
.envs/sglang-0.5/.installed: SGLANG := 0.5.21
.envs/sglang/.installed .envs/sglang-0.5/.installed: requirements/sglang.txt .envs/vllm/.installed
	$(UV) venv -q --allow-existing --python .envs/uv/bin/python $(@D)
	$(UV) pip sync -q --python $(@D) $<
	$(UV) pip install -q --python $(@D) --no-deps sglang==$(SGLANG)
	echo $(abspath .envs/vllm)/lib/*/site-packages > $$(echo $(@D)/lib/*/site-packages)/vllm.pth
	touch $@

.envs/dynamo/.installed: requirements/dynamo.txt | $(UV)
	$(UV) venv -q --allow-existing --python .envs/uv/bin/python $(@D)
	$(UV) pip sync -q --python $(@D) $<
	$(UV) pip install -q --python $(@D) --no-deps ai-dynamo==1.6.1 ai-dynamo-runtime==1.6.1
	touch $@

.envs/bfcl/.installed: requirements/bfcl.txt | $(UV)
	$(UV) venv -q --allow-existing --python .envs/uv/bin/python $(@D)
	$(UV) pip sync -q --compile-bytecode --python $(@D) $<
	$(UV) pip install -q --compile-bytecode --python $(@D) --no-deps bfcl-eval==2026.3.23
	touch $@

.envs/python3.11/bin/python:
	$(REQUIRE_CONDA)
	$(FROM_CONDA_FORGE) $(abspath .envs/python3.11) python=3.11

.envs/actionlint/.installed:
	$(REQUIRE_CONDA)
	$(FROM_CONDA_FORGE) $(abspath $(@D)) actionlint=1.7.12 shellcheck jq
	touch $@
