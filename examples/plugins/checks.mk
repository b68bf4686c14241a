# The JAX and PyTorch examples, and a new plugin: kernels, tests, demo

.PHONY: check-array-plugins

# An environment of its own, so that no other target loads them.
ARRAY_VENV ?= $(VENV)-arrays
ARRAY_PY := $(abspath $(ARRAY_VENV))/bin/python
ARRAY_PIP := KUSARI_PIN_SIBLINGS=1 $(ARRAY_PY) -m pip --quiet
ARRAY_PARTS := core plugins/native examples/plugins/jax examples/plugins/torch
ARRAY_DEMO := $(ARRAY_PY) examples/train_cnn.py --quick --out $(ARRAY_VENV)/out --device

# JAX compiles each operation for each shape, which is most of the time here.
check-array-plugins: export JAX_DISABLE_MOST_OPTIMIZATIONS = 1
check-array-plugins: export XLA_FLAGS = --xla_cpu_use_fusion_emitters=false \
	--xla_cpu_parallel_codegen_split_count=1
check-array-plugins: $(ARRAY_VENV)/.ready
	$(ARRAY_PIP) uninstall --yes kusari-strict
	rm -rf $(ARRAY_VENV)/kusari-strict
	cd $(ARRAY_VENV) && $(ARRAY_PY) -m kusari new-plugin strict --namespace array_api_strict
	$(ARRAY_PIP) install $(abspath $(ARRAY_VENV))/kusari-strict
	$(ARRAY_PY) -m pytest -q $(ARRAY_VENV)/kusari-strict/tests
	$(ARRAY_DEMO) @strict
	$(ARRAY_PY) -m pytest -q tests/kernels/test_array_api_devices.py -k 'not inherited'
	for device in @torch @jax; do \
		$(ARRAY_PY) -m kusari check $$device && \
		KUSARI_STRICT_FALLBACK=1 $(ARRAY_DEMO) $$device || exit; \
	done

$(ARRAY_VENV)/.ready: pyproject.toml $(ARRAY_PARTS:%=%/pyproject.toml)
	$(PYTHON) -m venv $(ARRAY_VENV)
	$(ARRAY_PIP) install 'pip>=25.1'
	$(ARRAY_PIP) install --group dev jax==0.10.2 torch==2.13.0 $(ARRAY_PARTS:%=--editable ./%)
	touch $@
