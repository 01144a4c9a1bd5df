"""The description of a machine to compile for."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tensmith.ir.errors import CompileError


@dataclass(frozen=True, slots=True)
class Target:
    """What code generation must know about a machine, and what schedules are fitted to.

    `triple`, `cpu` and `features` are LLVM's. Generated code uses the listed features and no
    others; `cpu` only tunes instruction selection. The remaining fields affect speed alone.

    A target that has a `host` is a device: its `cores` run blocks of threads, on its own memory.
    """

    name: str
    kind: str
    triple: str
    cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    vector_registers: int
    cores: int = 4
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    memory_bytes_per_cycle: int = 7
    """What one core can stream from beyond its own caches."""
    fmas_per_cycle: int = 2
    """How many vector multiply-adds a core can start."""
    dot_types: tuple[str, ...] = ()
    """The types that it multiplies and sums in one instruction: in pairs, or as matrices."""
    load_types: tuple[str, ...] = ()
    """The narrow floats that it widens to float32 at no cost to its multiply-adds."""
    host: str = ""
    """The name of the CPU target that launches a device's kernels, and runs those it cannot."""
    warp: int = 1
    """How many threads of a block can exchange their registers."""
    most_threads: int = 1
    """In a block."""
    shared_bytes: int = 0
    """The memory that a block's threads can share."""

    def lanes(self, element_bytes: int) -> int:
        return max(self.vector_bytes // element_bytes, 1)

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @staticmethod
    def parse(description: str | Mapping[str, Any], lookup: Callable[[str], Target]) -> Target:
        """A target from its name, or from JSON such as `{"name": "x86-64-v3", "cores": 16}`.

        `lookup` gives the target of a name. The other JSON members override its fields.
        """
        if isinstance(description, Mapping):
            overrides = dict(description)
        elif not isinstance(description, str):
            raise CompileError(f"a target is a name or JSON, not {description!r}")
        elif description.lstrip().startswith("{"):
            try:
                overrides = json.loads(description)
            except (ValueError, RecursionError) as error:
                raise CompileError(f"the target is not valid JSON: {error}") from None
        else:
            overrides = {"name": description}
        base = lookup(str(overrides.pop("name", "native")).strip().lower())
        checked = {key: _checked(base, key, value) for key, value in overrides.items()}
        return dataclasses.replace(base, **checked)


def _checked(base: Target, key: str, value: Any) -> Any:
    known = [field.name for field in dataclasses.fields(base)]
    if key not in known:
        raise CompileError(f"a target has no field {key!r}; its fields are {', '.join(known)}")
    match getattr(base, key), value:
        case int(), int() if not isinstance(value, bool) and value >= min(getattr(base, key), 1):
            return value
        case str(), str():
            return value
        case tuple(), list() | tuple() if all(isinstance(item, str) for item in value):
            return tuple(value)
    wanted = {int: "a positive integer", str: "a string", tuple: "a list of strings"}
    raise CompileError(
        f"the target's {key!r} must be {wanted[type(getattr(base, key))]}, not {value!r}"
    )
