# Our files in the tools that people open them with. Needs chromium on PATH.
.PHONY: test-viewers
test-viewers: build $(VENV)/.test $(VENV)/.viewers $(VENV)/.hta
	$(BIN)/pytest -m heavy $(wildcard tests/viewers tests/report)

$(VENV)/.hta: | $(BIN)/python
	$(BIN)/pip install -q --no-deps HolisticTraceAnalysis==0.5.0
	touch $@
