PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled as they are first imported. Unless that is kept, each test's process repeats it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-interop test-slow lint docs browser clean

demo: .venv/base.stamp
	$(BIN)/gptkit generate "The T in GPT stands for" -n 6
	$(BIN)/gptkit analyze pca

test: .venv/dev.stamp browser
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

# Each loader and provider gets an environment of its own, under .envs/.
test-interop: .venv/dev.stamp
	$(BIN)/pytest -m interop $(ARGS)

test-slow: .venv/dev.stamp
	$(BIN)/pytest -m slow $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/cli.md and docs/api.md from the help texts and docstrings.
docs: .venv/base.stamp
	$(BIN)/python docs/reference.py

# The tests of the HTML pages drive Chromium. Where it cannot be installed unasked, they skip.
browser:
	@if ! command -v chromium >/dev/null && command -v apt-get >/dev/null && [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium >/dev/null; \
	fi

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base.stamp: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/base.stamp

clean:
	rm -rf .venv .envs
