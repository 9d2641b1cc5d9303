"""The records of NCCL, RCCL and XCCL, made by PyTorch's own macro."""

import pytest

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def traced(run):
    return run("comms")


def facts(span):
    prefix = "gpu.collective."
    return {k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)}


def test_a_collective_and_its_kernel_have_the_facts(traced):
    kernel = traced.kernels["ncclDevKernel_all_to_allv"]
    assert kernel.parent.parent.activity == "collective"
    assert facts(kernel) == facts(kernel.parent.parent)
    assert facts(kernel) == {
        "name": "all_to_allv",
        "dtype": "BFloat16",
        "in_elements": 6,
        "out_elements": 10,
        "in_splits": [1, 2, 3, 0],
        "out_splits": [4, 3, 2, 1],
        "group.name": "12",
        "group.description": "mesh_tp",
        "group.size": 4,
        "group.ranks": [1, 3, 5, 7],
        "group.rank_start": 1,
        "group.rank_stride": 2,
        "rank": 3,
        "sequence": 41,
    }


def test_waiting_is_no_collective(traced):
    names = [span.name for span in traced.spans("collective")]
    assert names == ["all_to_allv", "allreduce", "send", "barrier"]


def test_long_lists_and_a_bare_sequence_number(traced):
    found = facts(traced.kernels["ncclDevKernel_allreduce"])
    assert (found["in_splits"], found["in_splits.length"]) == (list(range(30)), 512)
    assert (found["group.ranks"], found["group.ranks.length"]) == (list(range(1, 60, 2)), 512)
    assert found["sequence"] == 42


def test_a_group_written_in_python_still_works(traced):
    assert traced.output == {"python_group": "refused"}


def test_the_chrome_file_has_kinetos_keys(traced):
    events = {e["name"]: e["args"] for e in traced.chrome()["traceEvents"] if e["ph"] == "X"}
    expected = {
        "Collective name": "all_to_allv",
        "dtype": "BFloat16",
        "In msg nelems": 6,
        "Out msg nelems": 10,
        "In split size": "[1, 2, 3, 0]",
        "Out split size": "[4, 3, 2, 1]",
        "Process Group Name": "12",
        "Process Group Description": "mesh_tp",
        "Process Group Ranks": "[1, 3, 5, 7]",
        "Group size": 4,
        "Global rank start": 1,
        "Global rank stride": 2,
        "Rank": 3,
        "Seq": 41,
    }
    for name in ("all_to_allv", "ncclDevKernel_all_to_allv"):
        assert {key: events[name].get(key) for key in expected} == expected
    assert events["allreduce"]["In split size"].endswith("28, 29, ...]")
    assert events["send"]["Dst Rank"] == 3
