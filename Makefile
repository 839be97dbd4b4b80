PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
READY := $(VENV)/.ready
DEMO_READY := $(VENV)/.demo-ready
NEURAL := $(VENV)/neural

# What keeps Flower and Ray from contacting other hosts. fedboost sets these itself; a bare
# `flwr run` starts before fedboost does.
OFFLINE := FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 \
	FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1 RAY_USAGE_STATS_ENABLED=0 \
	RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:0/ RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_ADDRESS=local

.PHONY: install demo flower-demo test test-long test-lowest test-slow test-compose test-neural benchmark lint

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ $(DEMO_READY)

# Only what the demo needs: no extras, and no Ray, which Flower's extra `simulation` brings.
$(DEMO_READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print('\n'.join(project['dependencies']).replace('[simulation]', ''))" > $(VENV)/demo.txt
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --requirement $(VENV)/demo.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

demo: $(DEMO_READY)
	@echo "The paper's method: each site fits models alone, and is sent a few of them a round."
	$(BIN)/fedboost demo --out run --overwrite
	@echo; echo "Joint models: the same sites fit models together, from sums over their rows."
	$(BIN)/fedboost demo --joint --out runs/joint --overwrite

# `flwr run .` with a scratch home, and with its SuperLink stopped at the end.
flower-demo: $(READY)
	home=$$(mktemp -d) && trap 'rm -rf "$$home"' EXIT && \
	echo '{}' > "$$home/ray_bootstrap_config.yaml" && \
	HOME="$$home" FLWR_HOME="$$home/.flwr" PATH="$(BIN):$$PATH" $(OFFLINE) \
	python -m fedboost.sims.supervisor --until-exit flwr run . --stream \
		--federation-config 'num-supernodes=12 client-resources-num-cpus=1'

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not slow and not long'

# The tests again, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --resolution lowest-direct --editable '.[dev]'
	$(VENV)/lowest/bin/pytest -q -n 2 --dist worksteal -m 'not slow and not long'

# Neural models: tiny ones, and one from the Hugging Face Hub. PyTorch takes several gigabytes, so it
# has an environment of its own.
test-neural: $(NEURAL)/.ready
	$(NEURAL)/bin/pytest -q -n 2 --dist worksteal tests/neural

$(NEURAL)/.ready: $(READY)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(NEURAL)
	$(BIN)/uv pip install --quiet --python $(NEURAL) --constraint constraints.txt \
		--editable '.[neural,onnx,privacy]' hypothesis pytest pytest-xdist
	touch $@

# Whole commands that take a quarter of a minute or more each. CI runs them.
test-long: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'long and not slow'

# Ray clusters, Flower's runtime and killed processes, beyond the cases that `make test` has.
test-slow: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

# The real compose files in containers. COMPOSE_TESTS='not faults' runs only the plain demo.
test-compose: $(READY)
	$(BIN)/pytest -v -rs --durations=5 -m '$(COMPOSE_TESTS)' tests/compose

benchmark: $(READY)
	$(BIN)/python -m benchmarks.engines

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
