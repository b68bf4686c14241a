#   make cuda-check  without a GPU: compile the kernels, run them on the host, plan with cuDNN
#   make gpu-check   with a GPU: the tests, the demo and the benchmarks, using $(PYTHON) as it is

.PHONY: cuda-check gpu-check

# An environment of its own, so that no other target sees the plugin or waits for its libraries.
CUDA_VENV ?= $(VENV)-cuda

cuda-check: $(CUDA_VENV)/.ready
	$(CUDA_VENV)/bin/python -m pytest plugins/cuda/tests \
		--ignore plugins/cuda/tests/test_on_gpu.py $(ARGS)

gpu-check:
	$(PYTHON) plugins/cuda/gpu_check.py $(ARGS)

$(CUDA_VENV)/.ready: pyproject.toml core/pyproject.toml plugins/cuda/pyproject.toml
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip --quiet install 'pip>=25.1'
	KUSARI_PIN_SIBLINGS=1 $(CUDA_VENV)/bin/python -m pip --quiet install --group cuda-check \
		--editable ./core --editable ./plugins/native --editable ./plugins/cuda
	touch $@
