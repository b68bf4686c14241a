# Wheels, and the checks on other Pythons and processors. docs/install.md says what each needs.

VERSIONS ?= 3.11 3.12 3.13 3.14
CHECKED ?= $(firstword $(VERSIONS)) $(lastword $(VERSIONS))
WORK := $(abspath $(VENV)-wheels)
QUIET_PIP := -m pip --quiet --disable-pip-version-check
CONDA := micromamba create --quiet --yes --channel conda-forge
# Few sources include Python's headers, so with ccache the others compile once for all versions.
CCACHE := $(if $(shell command -v ccache),-Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache \
	-Ccmake.define.CMAKE_DISABLE_PRECOMPILE_HEADERS=ON)
# What a wheel takes from other wheels, and so must not get a copy of.
FOREIGN_chainerx := --exclude 'libkusari_cpu_*' --exclude libgomp.so.1
FOREIGN_ideep := $(FOREIGN_chainerx) --exclude libdnnl.so.3
AUDITWHEEL := PATH="$(WORK)/audit/bin:$$PATH" auditwheel

VERSION_TESTS ?= $(addprefix tests/,autograd chainerx compiling cpu func ideep protocols)
TEST_TOOLS := einops hypothesis pytest pytest-xdist
OLDEST_3.11 := numpy==2.0.0 ml-dtypes==0.5.0 pluggy==1.5.0

ARM := $(WORK)/aarch64
ARM_PY := $(ARM)/bin/emulated-python
ARM_TESTS ?= tests/cpu $(addprefix tests/chainerx/test_,executor.py fused.py runtime_properties.py)

.PHONY: dist pure-wheels check-install check-versions check-aarch64
.PRECIOUS: $(WORK)/%/bin/python $(WORK)/built/%/.done

# An optional plugin that does not build is left out.
dist: pure-wheels $(WORK)/audit/.ready $(VERSIONS:%=$(WORK)/%/bin/python)
	$(foreach plugin,$(COMPILED),$(foreach built,$(VERSIONS:%=$(WORK)/built/%/$(plugin)), \
		if $(MAKE) --silent $(built)/.done; then \
			$(AUDITWHEEL) repair $(FOREIGN_$(plugin)) --wheel-dir dist $(built)/*.whl; \
		else echo "No $(plugin) wheel, for the reason above."; test $(WANTED_$(plugin)) = optional; \
		fi &&)) true

pure-wheels: $(STAMP)
	rm -f dist/*.whl
	$(PIP) wheel --no-deps --wheel-dir dist ./core ./compat ./models \
		$(addprefix ./,$(wildcard plugins/native plugins/caffe plugins/onnx plugins/cuda))

check-install: dist
	$(PY) tests/check_install.py $(ARGS)

check-versions: $(CHECKED:%=check-python-%)

check-python-%: dist $(WORK)/%/bin/python
	$(WORK)/$*/bin/python -m venv --clear $(WORK)/test-$*
	$(WORK)/test-$*/bin/python $(QUIET_PIP) install --find-links dist $(TEST_TOOLS) $(OLDEST_$*) \
		'kusari[chainer,chainerx,hdf5,ideep,onnx,plot,safetensors,scipy]' \
		./examples/plugins/simulated
	$(WORK)/test-$*/bin/python -m kusari doctor
	$(WORK)/test-$*/bin/python -m pytest $(VERSION_TESTS) $(ARGS)

check-aarch64: $(ARM)/.cpu $(ARM)/.chainerx
	$(ARM_PY) -m pytest $(ARM_TESTS) $(ARGS)

$(WORK)/%/bin/python:
	python$* -m venv $(WORK)/$* 2> /dev/null || $(CONDA) --prefix $(WORK)/$* python=$* pip

$(WORK)/audit/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(QUIET_PIP) install 'auditwheel>=6.2' patchelf
	touch $@

# A compiled wheel, in a folder such as built/3.14/cpu/.
$(WORK)/built/%/.done: $(WORK)/$$(*D)/bin/python $$(call sources,$$(*F)) $(CPU_HEADERS)
	rm -rf $(@D)
	$< $(QUIET_PIP) wheel --no-deps --wheel-dir $(@D) ./plugins/$(*F) $(CCACHE) \
		-Ccmake.define.KUSARI_BUNDLE_OPENMP=ON
	touch $@

# With the script as its argv[0], this Python can start others though the kernel cannot run them.
# It imports the pure distributions from the checkout.
$(ARM_PY): | $(STAMP)
	$(CONDA) --prefix $(ARM) --platform linux-aarch64 python=3.12
	$(PIP) install --target $(ARM)/lib/python3.12/site-packages --python-version 3.12 \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: \
		--upgrade editables hatchling ml-dtypes nanobind numpy pip pluggy scikit-build-core \
		scipy threadpoolctl tqdm $(TEST_TOOLS)
	printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu neoverse-n1 -0 %s %s "$$@"\n' \
		$@ $(ARM)/bin/python > $@
	chmod +x $@
	$@ $(QUIET_PIP) install --no-build-isolation --no-deps -e core -e plugins/native \
		-e examples/plugins/simulated || ! rm $@

$(ARM)/.cpu $(ARM)/.chainerx: $(ARM)/.%: $$(call sources,$$*) $(CPU_HEADERS) | $(ARM_PY)
	CXX=aarch64-linux-gnu-g++ $(ARM_PY) $(QUIET_PIP) install --no-build-isolation --no-deps \
		--editable plugins/$* -Ccmake.define.CMAKE_SYSTEM_NAME=Linux \
		-Ccmake.define.CMAKE_SYSTEM_PROCESSOR=aarch64
	touch $@
