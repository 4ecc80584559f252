PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo unit test lint docs benchmark

demo: $(BIN)/.installed
	$(BIN)/flowsift demo

unit: $(BIN)/.installed
	$(BIN)/pytest --numprocesses 2 --ignore tests/integration

test: $(BIN)/.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(BIN)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(BIN)/.installed
	$(BIN)/python scripts/write_references.py

benchmark: $(BIN)/.installed
	$(BIN)/python benchmarks/run.py

$(BIN)/.installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q platform serving
	touch $@
