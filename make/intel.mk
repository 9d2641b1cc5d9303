# The XPU source, on a stand-in for PTI and on Intel's real PTI, SYCL runtime, Level Zero loader and
# dpctl over an imaginary GPU driver. Needs Debian and micromamba.
.PHONY: test-intel

test-intel: build $(VENV)/.test
	PYTHONPATH=tests $(BIN)/python -m standins.level_zero
	$(BIN)/pytest -m heavy tests/xpu
