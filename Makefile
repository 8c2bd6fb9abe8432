PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# pip compiles nothing, so Python must keep what it compiles. Otherwise each command takes seconds longer to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint constraints

demo: $(VENV)/.ready
	$(BIN)/python train.py experiment=yolo9000 recipe=sample

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

# Pin the latest release of every library. Run it on the Python of .python-version, which has all of them.
constraints:
	$(PYTHON) -m venv --clear build/latest
	build/latest/bin/pip install --no-compile --editable '.[dev]'
	echo '# The versions that `make` installs and CI tests. `make constraints` writes this file.' > constraints.txt
	build/latest/bin/pip list --format=freeze --exclude pip --exclude espalier-vision >> constraints.txt
	rm -rf build/latest
