# `otel-gpu convert` on other people's traces. `report` is held to them by test-viewers.
.PHONY: test-convert
test-convert: build $(VENV)/.test
	$(BIN)/pytest -m heavy tests/convert

# bench_convert.py runs HolisticTraceAnalysis.
bench: viewers
