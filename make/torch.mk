# Tests against a real PyTorch: conda-forge's CPU build, which is a fifteenth the size of PyPI's.
# To test another release, set OTEL_TEST_TORCH to the folder that holds its `torch` package.
TORCH_RELEASE := 2.13.0
TORCH_PYTHON := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
TORCH_PREFIX := $(OTEL_TEST_CACHE)/torch-$(TORCH_RELEASE)-py$(TORCH_PYTHON)

.PHONY: test-torch install-torch

test-torch: build $(VENV)/.test install-torch
	$(BIN)/pytest tests/pytorch

bench: install-torch

install-torch: $(if $(OTEL_TEST_TORCH),,$(TORCH_PREFIX)/.complete)

$(TORCH_PREFIX)/.complete:
	mkdir -p $(OTEL_TEST_CACHE)
	flock $(TORCH_PREFIX).lock sh -ec 'test -e $@ || { rm -rf $(TORCH_PREFIX); \
	  micromamba create -q -y -p $(TORCH_PREFIX) -c conda-forge python=$(TORCH_PYTHON) \
	    "pytorch=$(TORCH_RELEASE)=cpu_generic*" numpy=2.4; touch $@; }'
