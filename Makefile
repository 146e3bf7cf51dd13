# Each target makes .venv if need be, and installs into it only what that target uses.
PYTHON ?= python3
EXTRAS ?= base

BIN := .venv/bin
INSTALLED := .venv/installed
BUILD_INPUTS := pyproject.toml setup.py $(shell find csrc -name '*.[ch]' -o -name '*.py')
ONE_BLAS_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
comma := ,

.PHONY: demo test bench lint docs install

demo: $(INSTALLED)/base
	$(BIN)/fastuq demo

test: $(INSTALLED)/test
	$(ONE_BLAS_THREAD) $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

bench: $(INSTALLED)/bench
	$(BIN)/pytest bench $(ARGS)

lint: $(INSTALLED)/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(shell find csrc tests -name '*.[ch]')

# Open build/site/index.html. Any warning, such as a broken link, fails the build.
docs: $(INSTALLED)/docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs \
		--doctree-dir build/doctrees . build/site

# Several extras with one build: make install EXTRAS=test,lint
install: $(INSTALLED)/$(EXTRAS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# An editable install compiles the engine afresh. One empty file for each extra records when.
$(INSTALLED)/base: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/pip install --editable .
	@mkdir -p $(INSTALLED) && touch $@

# Asked for by name, the copy that is installed satisfies pip, which only adds the extras.
$(INSTALLED)/%: $(INSTALLED)/base
	$(BIN)/pip install 'fastuq[$*]'
	@cd $(INSTALLED) && touch $* $(subst $(comma), ,$*)
