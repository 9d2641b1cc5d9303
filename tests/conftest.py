import os

import pytest
from support.receiver import HttpReceiver


@pytest.fixture
def receiver():
    with HttpReceiver() as started:
        yield started


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs everything but a GPU, so any other skip there is a hole."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.nodeid.startswith("tests/gpu/"):
        report.outcome = "failed"
        report.longrepr = f"only tests/gpu may skip in CI: {report.longrepr}"
    return report
