.PHONY: test-cuda gpu-kit test-gpu

# The slower tests on the stand-in, the real traces, and NVIDIA's own libraries, which they fetch.
test-cuda: build $(VENV)/.test
	$(BIN)/pytest -m heavy tests/cuda

# The suite for a real NVIDIA GPU; see docs/testing.md. It runs in the Python that has PyTorch.
GPU_PYTHON ?= $(firstword $(filter-out $(BIN)/%,$(shell which -a python3)))
GPU_RESULTS ?= build/gpu-results

# For a GPU machine without a network: run this elsewhere, and take .gpu-kit/ along.
gpu-kit:
	PYTHONPATH=tests $(PYTHON) -m gpu.kit $(GPU_PYTHON_VERSION)

test-gpu:
	PYTHONPATH=tests $(GPU_PYTHON) -m gpu.run $(GPU_RESULTS) $(GPU_TESTS)
