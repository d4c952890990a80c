# For another Python: make test PYTHON=python3.13 VENV=../venv-3.13
PYTHON ?= python3
VENV := .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

# JAX's build for this machine's driver, if it has one. `CUDA=` does without.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -om1 '^[0-9]\+')
CUDA ?= $(if $(DRIVER),$(shell test $(DRIVER) -ge 580 && echo cuda13 || echo cuda12))

TEST_EXTRAS := gymnasium mujoco brax playground jumanji evosax onnx render slurm ray optuna minari pgx jaxmarl pettingzoo

.PHONY: install repro docs lint test quick-tests test-all test-oldest lock bench bench-trainers bench-simulators bench-alone bench-scores bench-games

install: $(VENV)/installed

# Bytecode is compiled up front because it cuts the import of JAX and gymnax to a third.
$(VENV)/installed: requirements.lock pyproject.toml
	test -x $(VENV)/bin/uv || ($(PYTHON) -m venv $(VENV) && $(VENV)/bin/python -m pip install --quiet uv)
	$(VENV)/bin/uv pip install --python $(VENV) --quiet --compile-bytecode -r requirements.lock
	$(if $(CUDA),$(VENV)/bin/uv pip install --python $(VENV) --quiet -c requirements.lock 'jax[$(CUDA)]')
	$(VENV)/bin/uv pip install --python $(VENV) --quiet --no-deps --editable .
	touch $@

# As `dvc repro`, with two runs at a time. Without git, as in a source archive, DVC has to be told so.
repro: install
	test -e .git || $(VENV)/bin/dvc config --local core.no_scm true
	$(VENV)/bin/evosweep study run --jobs 2

# Into site/html. It fails on a broken link.
docs: install
	$(VENV)/bin/uv pip install --python $(VENV) --quiet --group docs
	$(VENV)/bin/python docs/build.py
	$(VENV)/bin/zensical build --clean --strict

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# The quick tests compile for far longer than they compute. The slow ones run optimized code.
# XLA's older emitters take half the time, and a jaxlib that lacks them ignores that option.
QUICK_TO_COMPILE := JAX_DISABLE_MOST_OPTIMIZATIONS=1 \
	XLA_FLAGS='--xla_cpu_opt_preset=FAST_COMPILE --xla_cpu_parallel_codegen_split_count=1 \
	--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters'

# Side by side, since mypy keeps only one core busy.
test: install
	$(MAKE) --no-print-directory --jobs 2 lint quick-tests

quick-tests: install
	OPENBLAS_NUM_THREADS=1 $(QUICK_TO_COMPILE) $(VENV)/bin/pytest -n 2 --dist loadfile -m "not slow"

# Large, and only for slow tests and benchmarks. Unlike uv, pip follows a machine's choice of PyTorch's build.
$(VENV)/examples-installed: | install
	$(VENV)/bin/python -m pip install --quiet torch==2.13.0 'stable-baselines3==2.9.*' envpool==1.2.5 ale-py
	touch $@

test-all: test docs $(VENV)/examples-installed
	$(VENV)/bin/pytest -m slow

# In an environment of its own, with each dependency at its lower bound.
OLDEST := .peers/oldest

test-oldest: install
	$(VENV)/bin/uv venv --quiet --clear --python $(VENV)/bin/python $(OLDEST)
	$(VENV)/bin/uv pip install --python $(OLDEST) --quiet --compile-bytecode --resolution lowest-direct \
		-r pyproject.toml $(addprefix --extra ,$(TEST_EXTRAS))
	$(VENV)/bin/uv pip install --python $(OLDEST) --quiet --group dev
	$(VENV)/bin/uv pip install --python $(OLDEST) --quiet --no-deps --editable .
	touch $(OLDEST)/installed
	$(MAKE) --no-print-directory quick-tests VENV=$(OLDEST)

lock:
	$(VENV)/bin/uv pip compile pyproject.toml --universal --python-version 3.11 --group dev \
		$(addprefix --extra ,$(TEST_EXTRAS)) --no-header --no-annotate --quiet -o requirements.lock

# Each peer gets an environment of its own: none is a dependency, and EvoRL is under the GPL.
PEER_INSTALL = $(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(@D)

ROUNDS ?= 3

bench: bench-trainers bench-simulators bench-alone .peers/evorl/installed .peers/rllib/installed
	$(VENV)/bin/python benchmarks/speed.py --rounds $(ROUNDS)
	$(VENV)/bin/python benchmarks/to_target.py
	$(VENV)/bin/python benchmarks/scaling.py
	$(VENV)/bin/python benchmarks/pb2_scale.py

bench-trainers: install .peers/tune/installed
	$(VENV)/bin/python benchmarks/trainers.py --rounds $(ROUNDS)

bench-simulators: $(VENV)/examples-installed
	$(VENV)/bin/python benchmarks/simulators.py --rounds $(ROUNDS)

bench-alone: install .peers/rejax/installed .peers/sbx/installed
	$(VENV)/bin/python benchmarks/alone.py --rounds $(ROUNDS)

bench-scores: $(VENV)/examples-installed
	$(VENV)/bin/python benchmarks/one_run.py benchmarks/results/one_run.jsonl
	$(VENV)/bin/python benchmarks/scores.py

bench-games: install .peers/jaxmarl/installed
	$(VENV)/bin/python benchmarks/games.py benchmarks/results/games.jsonl

# With PureJaxRL, which is no package. Both need an older gymnax.
.peers/rejax/installed:
	$(VENV)/bin/uv venv --quiet --clear --python $(VENV)/bin/python $(@D)
	git clone --quiet https://github.com/luchris429/purejaxrl $(@D)/checkout
	git -C $(@D)/checkout checkout --quiet 31756b197773a52db763fdbe6d635e4b46522a73
	$(PEER_INSTALL) rejax==0.1.3 distrax 'gymnax<1' brax navix
	touch $@

.peers/sbx/installed:
	$(VENV)/bin/uv venv --quiet --clear --seed --python $(VENV)/bin/python $(@D)
	$(@D)/bin/python -m pip install --quiet torch==2.13.0 sbx-rl==0.28.0 'gymnasium[mujoco]'
	touch $@

# Its training scripts are not in its package.
.peers/jaxmarl/installed:
	$(VENV)/bin/uv venv --quiet --clear --python $(VENV)/bin/python $(@D)
	git clone --quiet https://github.com/FLAIROx/JaxMARL $(@D)/checkout
	git -C $(@D)/checkout checkout --quiet c793d095618c6d3edfb5632802348f57b70a4b94
	$(PEER_INSTALL) jaxmarl==0.2.0 distrax hydra-core wandb matplotlib
	touch $@

.peers/tune/installed:
	$(VENV)/bin/uv venv --quiet --clear --python $(VENV)/bin/python $(@D)
	$(PEER_INSTALL) 'ray[tune]==2.61.*'
	touch $@

.peers/evorl/installed: benchmarks/peers/evorl.txt
	$(VENV)/bin/uv venv --quiet --clear --python $(VENV)/bin/python $(@D)
	$(PEER_INSTALL) --no-deps evorl-jax==0.1.1 gymnax==0.0.9
	$(PEER_INSTALL) -r $<
	touch $@

.peers/rllib/installed:
	$(VENV)/bin/uv venv --quiet --clear --seed --python $(VENV)/bin/python $(@D)
	$(@D)/bin/python -m pip install --quiet torch==2.13.0 'ray[rllib]==2.61.*'
	touch $@
