"""What `otel-gpu report` prints."""

import shlex
import subprocess

from support.kineto import GEMM, Recording, otel_gpu, training
from support.programs import BIN, environment


def test_a_name_cannot_drive_the_terminal_and_tables_fit_it(tmp_path):
    recording = training(steps=1)
    recording.launch("\x1b]0;title\x07\nevil\u202e" + "é" * 300, 5000, 5010, 9000)
    path = recording.write(tmp_path / "trace.json")
    printed = otel_gpu("report", path, settings={"COLUMNS": 80, "PYTHONIOENCODING": "utf-8"}).stdout
    assert r"\x1b]0;title\x07\nevil\u202e" in printed
    assert all(line.isprintable() and len(line) <= 80 for line in printed.splitlines())
    assert r"\xe9" in otel_gpu("report", path, settings={"PYTHONIOENCODING": "ascii"}).stdout


def test_kernels_with_one_short_name_are_told_apart(tmp_path):
    recording = Recording()
    for size in (64, 128):
        recording.launch(f"void ns::reduce<{size}>(float*)", size, 10 * size, size)
    printed = otel_gpu("report", recording.write(tmp_path / "trace.json")).stdout
    assert "reduce<64>(float*)" in printed
    assert "reduce<128>(float*)" in printed
    assert "TOP OPERATORS" not in printed


def test_the_page_is_written_though_no_one_reads_the_table(tmp_path):
    command = [
        BIN / "otel-gpu",
        "report",
        training().write(tmp_path / "t.json"),
        "--html",
        "r.html",
    ]
    with subprocess.Popen(
        command, env=environment(), cwd=tmp_path, stdout=subprocess.PIPE
    ) as child:
        child.stdout.close()
    assert child.returncode == 0
    assert GEMM in (tmp_path / "r.html").read_text()


def test_the_command_that_the_demo_ends_with_works(tmp_path):
    said = otel_gpu("demo", cwd=tmp_path, settings={"OTEL_GPU_SOURCES": "simulated"}).stderr
    words = shlex.split(said.rpartition("otel-gpu report ")[2])
    assert "TOP KERNELS" in otel_gpu("report", *words, cwd=tmp_path).stdout
    assert (tmp_path / "report.html").exists()
