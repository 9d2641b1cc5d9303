# Builds the wheel from the last commit, as `pip install git+URL` does, and installs it elsewhere.
.PHONY: test-install
test-install: build $(VENV)/.test
	$(BIN)/pytest -m heavy tests/install
