# Each target installs what it lacks: Debian packages with apt, and Python packages into .venv.
# To use your own Python and install nothing, give it: make test PYTHON=python3

BUILD ?= build
VENV := .venv
PYTHON ?= $(VENV)/bin/python
JOBS ?= $(shell nproc)

IN_BUILD = PYTHONPATH=$(abspath $(BUILD))/python
PYTEST = $(IN_BUILD) $(PYTHON) -m pytest --numprocesses $(JOBS) --dist loadgroup
FILES = git ls-files --cached --others --exclude-standard
needs = $(if $(filter $(VENV)/%,$(PYTHON)),$(VENV)/$(1).installed)

.PHONY: all demo test sanitized test-sanitizers fuzz wheel test-wheels test-packages check-packages \
    test-musa test-cards bench lint format clean

all: $(BUILD)/build.ninja
	cmake --build $(BUILD) --target convolt_command

$(BUILD)/build.ninja:
	cmake -S . -B $(BUILD) -G Ninja || \
	    { .ci/install-packages build && rm -f $(BUILD)/CMakeCache.txt && cmake -S . -B $(BUILD) -G Ninja; }

demo: all
	$(BUILD)/convolt devices
	$(BUILD)/convolt run examples/demo/shapes.onnx examples/demo/images \
	    --labels examples/demo/labels.txt --top 1

$(VENV)/%.installed: pyproject.toml .ci/install-packages
	.ci/install-packages $*
	test -x $(VENV)/bin/uv || { python3 -m venv $(VENV) && $(VENV)/bin/pip install --quiet uv; }
	$(VENV)/bin/uv pip install --python $(PYTHON) --group $*
	touch $@

CONFIGURE = cmake -S . -B $(BUILD) -G Ninja -DCONVOLT_WERROR=ON \
    -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
BUILD_ALL = $(CONFIGURE) && cmake --build $(BUILD)

test: $(call needs,test)
	$(BUILD_ALL)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(PYTEST) --device reference,cpu,cuda,musa $(ARGS)

test-musa: $(call needs,test)
	$(BUILD_ALL)
	ctest --test-dir $(BUILD) --tests-regex gpu_drivers --output-on-failure
	$(PYTEST) --device musa $(ARGS)

# Compiles whole networks for each generation of NVIDIA card.
test-cards: $(call needs,test)
	$(BUILD_ALL)
	$(IN_BUILD) $(PYTHON) -m pytest tests/gpu/check_cards.py $(ARGS)

# One build under ASan and UBSan, with the fuzz targets, and one under TSan.
SANITIZED = cmake -S . -G Ninja -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=None \
    -DCONVOLT_PYTHON=OFF -DCONVOLT_COMMAND=OFF
ADDRESS_FLAGS = -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
STRESS = $(IN_BUILD) $(PYTHON) -m pytest tests/reliability/test_stress.py --device reference
FUZZ_LENGTH ?= -runs=10000 -seed=1

sanitized: $(call needs,test)
	$(BUILD_ALL)
	$(SANITIZED) -B $(BUILD)/asan -DCMAKE_C_FLAGS="-O1 -gline-tables-only $(ADDRESS_FLAGS)"
	cmake --build $(BUILD)/asan --target stress fuzz_onnx fuzz_mnn fuzz_npy

test-sanitizers: sanitized
	CONVOLT_STRESS=$(BUILD)/asan/stress $(STRESS) -k "each_allocation or threads" --scale 0.3
	$(SANITIZED) -B $(BUILD)/tsan -DCMAKE_C_FLAGS="-O1 -gline-tables-only -fsanitize=thread"
	cmake --build $(BUILD)/tsan --target stress
	CONVOLT_STRESS=$(BUILD)/tsan/stress $(STRESS) -k threads

fuzz: sanitized
	$(IN_BUILD):tests $(PYTHON) -m fuzz.seeds $(BUILD)/corpus
	for format in onnx mnn npy; do \
	    $(BUILD)/asan/fuzz_$$format $(FUZZ_LENGTH) -timeout=30 -verbosity=0 -print_final_stats=1 \
	        -artifact_prefix=$(BUILD)/ $(BUILD)/corpus/$$format || exit; \
	done

wheel:
	.ci/install-packages build
	.ci/build-wheel dist

# Installs from that wheel and from a git URL, each into a clean environment.
test-wheels: $(call needs,test)
	$(BUILD_ALL)
	$(IN_BUILD) $(PYTHON) -m pytest tests/interfaces/check_wheels.py

# Other packages with Convolt in ONNX Runtime's place. Their pins need an environment apart.
test-packages:
	$(MAKE) check-packages VENV=$(VENV)/packages

check-packages: $(call needs,packages)
	$(BUILD_ALL)
	$(IN_BUILD) $(PYTHON) -m pytest tests/interfaces/check_packages.py $(ARGS)

bench: $(call needs,bench)
	$(BUILD_ALL)
	$(IN_BUILD) $(PYTHON) -m bench $(ARGS)

C_FILES = $(FILES) '*.c' '*.h' '*.cpp' '*.cu' '*.cuh'

lint: $(call needs,test) $(call needs,lint)
	$(C_FILES) | xargs clang-format --dry-run --Werror
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(BUILD_ALL)
	run-clang-tidy -p $(BUILD) -j $(JOBS) -quiet '\.c$$' > $(BUILD)/clang-tidy.log 2>&1 || \
	    { grep -A 3 'error' $(BUILD)/clang-tidy.log; exit 1; }

format: $(call needs,lint)
	$(C_FILES) | xargs clang-format -i
	$(PYTHON) -m ruff format

clean:
	rm -rf $(BUILD)
