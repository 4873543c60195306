PYTHON ?= python3
PORT ?= 5000
# Set here, so that a variable of this name in the environment is not taken for a stage.
TARGET =
# A `data_dir` for the findings, and for the benchmark, which otherwise downloads. The tests look
# in the same place.
DATA_DIR ?= $(or $(PROMPTRIG_TEST_DATA),$(wildcard ../shared/data))
# More options for those two, such as --help. For day and paper, they replace `--devices all`.
ARGS =
# nproc would report OMP_NUM_THREADS.
JOBS ?= $(shell env -u OMP_NUM_THREADS nproc 2>/dev/null || sysctl -n hw.ncpu)

# Activating puts .venv/bin first on PATH, for the stages' python3, and turns telemetry off.
IN_VENV = . .venv/bin/activate &&
PYTEST = $(IN_VENV) pytest --numprocesses $(JOBS) --maxprocesses 8 --dist loadfile

.PHONY: dvc.yaml repro day paper ui test test-all lint benchmark findings gpu-check setup lock

repro: setup
	$(IN_VENV) promptrig check
	$(IN_VENV) dvc repro $(TARGET)

day paper: setup
	$(IN_VENV) exec promptrig run --profile $@ $(or $(ARGS),--devices all) $(TARGET)

ui: setup
	$(IN_VENV) exec promptrig ui --port $(PORT)

test: lint
	$(PYTEST) -m "not slow"

test-all: lint
	$(PYTEST)

lint: setup
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports

benchmark: setup
	$(IN_VENV) python -m benchmarks.speed $(if $(DATA_DIR),--data-dir "$(DATA_DIR)") $(ARGS)

findings: setup
	$(IN_VENV) python -m tools.findings $(if $(DATA_DIR),"$(DATA_DIR)") $(ARGS)

# For a bare GPU node: it installs nothing, and uses no network.
gpu-check: export PYTHONPATH := pipeline$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check: export HF_HUB_OFFLINE = 1
gpu-check: export USE_HUB_KERNELS = 0
gpu-check:
	@"$(PYTHON)" -c "import sys; from promptrig.models.hardware import why_no_gpu; \
		cause = why_no_gpu(); sys.exit(cause and 'Error: torch finds no GPU. ' + cause)"
	"$(PYTHON)" -m pytest -m gpu tests/models tests/methods tests/training tests/runs/test_runner.py
	"$(PYTHON)" -m benchmarks.speed --random --scale 10 $(ARGS)

# After a change to a study's stages.
dvc.yaml: setup
	$(IN_VENV) python -m promptrig.plan.pipeline > dvc.yaml.new && mv dvc.yaml.new dvc.yaml

setup:
	@"$(PYTHON)" tools/setup_venv.py

# After a change to pyproject.toml's dependencies. Needs uv, and keeps the versions that still fit.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock
