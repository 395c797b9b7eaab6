# `make demo`, `make test` and `make bench` each set up what they need, in .venv.
PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY ?= 1
CORE_SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)
BENCHES := $(filter-out benches/common.py benches/_%,$(wildcard benches/*.py))

.PHONY: demo test lint bench clean

demo: .venv/.core
	@mkdir -p build
	$(BIN)/python -m passmgr.demo build/transformer.onnx
	$(BIN)/passmgr run build/transformer.onnx --check

test: .venv/.dev
	cargo test --quiet --package passmgr-core --package passmgr-onnx
	$(BIN)/pytest --quiet --numprocesses auto $(PYTEST_FLAGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cargo fmt --all --check
	PYO3_PYTHON=$(CURDIR)/$(BIN)/python cargo clippy --quiet --workspace --all-targets -- -D warnings

bench: .venv/.dev .venv/.bench
	@for script in $(BENCHES); do \
		echo; echo "== $$script"; $(BIN)/python $$script $(BENCH_FLAGS) || exit 1; \
	done

clean:
	rm -rf .venv build dist target passmgr/_core.*.so

$(BIN)/maturin:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "passmgr needs Python 3.11 or later. Try: make PYTHON=python3.11"; exit 1; }
	@command -v cargo > /dev/null || { echo "passmgr needs Rust: see https://rustup.rs"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip 'maturin>=1.9,<2'

# Editable, with the core built in release mode.
INSTALL := PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --editable

.venv/.core: pyproject.toml $(CORE_SOURCES) | $(BIN)/maturin
	$(INSTALL) .
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml $(CORE_SOURCES) | $(BIN)/maturin
	$(INSTALL) '.[$*]'
	@touch $@ .venv/.core
