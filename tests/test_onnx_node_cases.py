"""The onnx package's own cases. Each is right at its tolerances, or is on the list of excuses."""

import zlib

import pytest

import conformance
from conformance import page
from conformance.checks import check

SHARDS, DEVICE_SHARDS = 32, 8


def assert_right(cases, target):
    faults = [fault for case in cases for fault in check(case, target).faults]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_case_is_right_or_excused(shard):
    assert_right(conformance.cases()[shard::SHARDS], "native")


@pytest.mark.parametrize("shard", range(DEVICE_SHARDS))
def test_a_case_of_each_operator_is_right_on_a_device(shard, device):
    """`python -m conformance --target opencl`, in tools/, runs them all."""
    excuses = conformance.excuse_by_case()
    shuffled = sorted(conformance.cases(), key=lambda case: zlib.crc32(case.name.encode()))
    sample = {
        case.model.graph.node[-1].op_type: case
        for case in shuffled
        if "_expanded" not in case.name and case.name not in excuses
    }
    assert_right(list(sample.values())[shard::DEVICE_SHARDS], device)


def test_the_excuses_name_cases_and_are_few():
    names, excuses = {case.name for case in conformance.cases()}, conformance.excuse_by_case()
    assert excuses.keys() <= names
    assert len(excuses) < 0.05 * len(names)


def test_the_manual_shows_the_present_coverage():
    assert page.PATH.read_text() == page.text(), "run `python -m conformance.page` in tools/"
