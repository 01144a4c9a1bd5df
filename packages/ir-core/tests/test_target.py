"""Targets from names and JSON."""

import dataclasses

import pytest

from tensmith import ir

SMALL = ir.Target("small", "cpu", "x86_64-unknown-linux-gnu", "generic", ("sse2",), 16, 16)


def parse(description):
    return ir.Target.parse(description, {"small": SMALL, "native": SMALL}.__getitem__)


def test_from_a_name():
    assert parse("small") == parse(" Small ") == SMALL
    assert (SMALL.lanes(4), SMALL.lanes(32)) == (4, 1)


def test_json_overrides_fields():
    changed = dataclasses.replace(SMALL, cores=16, features=("avx",))
    assert parse('{"name": "small", "cores": 16, "features": ["avx"]}') == changed
    assert parse({"cores": 16, "features": ["avx"]}) == changed
    assert parse(changed.to_json()) == changed


@pytest.mark.parametrize(
    ("description", "complaint"),
    [
        ('{"cores": ', "not valid JSON"),
        ({"colours": 1}, "no field 'colours'"),
        ({"cores": 0}, "must be a positive integer"),
        ({"cores": True}, "must be a positive integer"),
        ({"cores": 2.5}, "must be a positive integer"),
        ({"cpu": 3}, "must be a string"),
        ({"features": "avx"}, "must be a list of strings"),
        (None, "a name or JSON"),
    ],
)
def test_a_bad_description_is_explained(description, complaint):
    with pytest.raises(ir.CompileError, match=complaint):
        parse(description)
