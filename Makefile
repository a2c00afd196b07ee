PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled as they are first imported. Unless that is kept, each test's process repeats it.
unexport PYTHONDONTWRITEBYTECODE
KERNELS := gptkit/runtime/backends/native/c
# Installing compiles the kernels, so it is repeated when they change.
INSTALLED := setup.cfg setup.py $(wildcard $(KERNELS)/*)

.PHONY: demo test test-interop test-slow test-sanitizers lint docs lesson browser clean

demo: .venv/base.stamp
	$(BIN)/gptkit generate "The T in GPT stands for" -n 6
	$(BIN)/gptkit analyze pca

test: .venv/dev.stamp browser
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# Each loader and provider gets an environment of its own, under .envs/.
test-interop: .venv/dev.stamp
	$(BIN)/pytest -m interop $(ARGS)

test-slow: .venv/dev.stamp
	$(BIN)/pytest -m slow $(ARGS)

# The native tests, on kernels that were built with AddressSanitizer and UBSan.
test-sanitizers: .venv/dev.stamp
	$(BIN)/pytest -m interop tests/interop/test_sanitizers.py $(ARGS)

lint: .venv/dev.stamp
	$(CC) -std=gnu11 -Wall -Wextra -Werror -O1 -shared -fPIC -o .venv/lint.so $(KERNELS)/*.c
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/cli.md and docs/api.md from the help texts and docstrings.
docs: .venv/base.stamp
	$(BIN)/python docs/reference.py

# Stores the outputs of examples/tour.ipynb in it.
lesson: .venv/dev.stamp
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python docs/lesson.py

# The tests of the HTML pages drive Chromium. Where it cannot be installed unasked, they skip.
browser:
	@if ! command -v chromium-headless-shell >/dev/null && ! command -v chromium >/dev/null \
		&& command -v apt-get >/dev/null && [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium-headless-shell >/dev/null; \
	fi

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base.stamp: $(INSTALLED) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp: $(INSTALLED) | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/base.stamp

clean:
	rm -rf .venv .envs
