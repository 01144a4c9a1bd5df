"""A compiled model as data, and the `.tsm` file that stores it. docs/formats.md has the layout."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tensmith.runtime.errors import FormatError, ModelError
from tensmith.runtime.files import atomic_write
from tensmith.runtime.memory import Bytes, allocate

FORMAT_VERSION = 3

_MAGIC = b"\x89TSM\r\n\x1a\n"
_HEADER = struct.Struct("<8sQQQQ16s")  # magic, version, three section sizes, checksum
_CHECKED_HEADER = _HEADER.size - 16
_ABSENT_FROM_VERSION_1 = {
    "late_outputs": (),
    "slots": 0,
    "draws": False,
    "ports": None,
    "frozen": (),
    "device": None,
    "nesting": None,
}
_PAGE = 4096
_CHUNK = 1 << 18  # small enough to be hashed while it is still in the cache


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """An input or output. A dimension that is known only at run time is a string."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Port(NamedTuple):
    """An input or output as its caller sees it. `abi` says which tensors stand for it."""

    name: str
    is_optional: bool = False
    is_sequence: bool = False


@dataclass(frozen=True, slots=True)
class KernelInfo:
    """One step of the model: its operators, and the source model's names for its nodes."""

    name: str
    nodes: tuple[str, ...]


class GridCode(NamedTuple):
    """An entry point on a device. Its first arguments are `pointers`, and the rest are sizes."""

    name: str
    threads: int
    shared_bytes: int
    pointers: int
    text: bytes


class HostKernel(NamedTuple):
    """A kernel of a device's model that runs on the CPU."""

    name: str
    nodes: tuple[str, ...]
    reason: str


@dataclass(frozen=True, slots=True, repr=False)
class DeviceCode:
    """The part of a model that runs on a device."""

    api: str
    architecture: str
    features: tuple[str, ...]
    is_replayable: bool
    """Whether a run only launches grids, and the same ones whenever the input shapes are."""
    on_host: tuple[HostKernel, ...]
    grids: tuple[GridCode, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Artifact:
    """All that is needed to run a model. `abi` describes the code.

    `triple` and `features` are the CPU's, even if there is a `device`.
    """

    target: str
    triple: str
    features: tuple[str, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    kernels: tuple[KernelInfo, ...]
    failures: tuple[str, ...]
    support: bytes
    """The object code of the thread pool."""
    objects: tuple[bytes, ...]
    weights: Bytes
    late_outputs: tuple[int, ...] = ()
    """The positions of the outputs whose shapes depend on data."""
    slots: int = 0
    draws: bool = False
    """Whether it makes random numbers."""
    ports: tuple[tuple[Port, ...], tuple[Port, ...]] | None = None
    """How the inputs and the outputs are grouped, if some are not plain tensors."""
    frozen: tuple[str, ...] = ()
    """The source model's inputs that became constants, because it has values for them."""
    device: DeviceCode | None = None
    nesting: Mapping[str, Any] | None = None
    """How a call's arguments and result hold the tensors, if they are not just those in order."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the `.tsm` file. If that fails, any file already at `path` is left as it was."""
        objects = (self.support, *self.objects)
        manifest = json.dumps(
            {
                "target": self.target,
                "triple": self.triple,
                "features": self.features,
                "inputs": [[x.name, x.dtype.name, x.shape] for x in self.inputs],
                "outputs": [[x.name, x.dtype.name, x.shape] for x in self.outputs],
                "kernels": [[kernel.name, kernel.nodes] for kernel in self.kernels],
                "failures": self.failures,
                "objects": [len(code) for code in objects],
                "late_outputs": self.late_outputs,
                "slots": self.slots,
                "draws": self.draws,
                "ports": self.ports,
                "frozen": self.frozen,
                "device": self.device and _describe(self.device),
                "nesting": self.nesting,
            }
        ).encode()
        code = b"".join(objects)
        code += bytes(-(_HEADER.size + len(manifest) + len(code)) % _PAGE)
        fields = (_MAGIC, FORMAT_VERSION, len(manifest), len(code), self.weights.size)
        sections = (manifest, code, self.weights.data)
        checksum = xxhash.xxh3_128(_HEADER.pack(*fields, b"")[:_CHECKED_HEADER])
        for section in sections:
            checksum.update(section)
        with atomic_write(path) as file:
            file.writelines([_HEADER.pack(*fields, checksum.digest()), *sections])


def _describe(device: DeviceCode) -> dict[str, Any]:
    return asdict(device) | {"grids": [(*x[:-1], x.text.decode()) for x in device.grids]}


def read(path: str | os.PathLike[str]) -> Artifact:
    """Reads and checks a `.tsm` file. None of its code is loaded."""
    name, remedy = os.fspath(path), "copy it again, or compile the model again"
    try:
        with Path(path).open("rb") as file:
            header = file.read(_HEADER.size)
            if not header or header[: len(_MAGIC)] != _MAGIC[: len(header)]:
                raise FormatError(f"{name} is not a .tsm model; make one with `tensmith compile`")
            _, version, *sizes, expected = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            if version > FORMAT_VERSION:
                raise FormatError(
                    f"{name} has format version {version}, and this runtime reads up to "
                    f"{FORMAT_VERSION}; upgrade tensmith-runtime"
                )
            if os.fstat(file.fileno()).st_size != _HEADER.size + sum(sizes):
                raise FormatError(f"{name} is truncated or has the wrong size; {remedy}")
            manifest, code, weights = file.read(sizes[0]), file.read(sizes[1]), allocate(sizes[2])
            checksum = xxhash.xxh3_128(header[:_CHECKED_HEADER] + manifest + code)
            for start in range(0, weights.size, _CHUNK):
                file.readinto(chunk := weights.data[start : start + _CHUNK])
                checksum.update(chunk)
    except OSError as error:
        raise ModelError(f"cannot read {name}: {error.strerror}") from None
    if checksum.digest() != expected:
        raise FormatError(f"{name} is damaged: its checksum does not match; {remedy}")
    return _assemble(_ABSENT_FROM_VERSION_1 | json.loads(manifest), code, weights)


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:  # it takes 8 MB, so only a model that needs it pays
        import ml_dtypes  # noqa: F401 (teaches NumPy the names of its dtypes)
    return np.dtype(name)


def _device(members: dict[str, Any]) -> DeviceCode:
    return DeviceCode(
        api=members["api"],
        architecture=members["architecture"],
        features=tuple(members["features"]),
        is_replayable=members["is_replayable"],
        on_host=tuple(HostKernel(name, tuple(x), why) for name, x, why in members["on_host"]),
        grids=tuple(GridCode._make([*x, text.encode()]) for *x, text in members["grids"]),
    )


def _assemble(manifest: dict[str, Any], code: bytes, weights: Bytes) -> Artifact:
    def specs(key: str) -> tuple[TensorSpec, ...]:
        return tuple(
            TensorSpec(name, dtype_named(dtype), tuple(shape))
            for name, dtype, shape in manifest[key]
        )

    def ports(side: int) -> tuple[Port, ...]:
        return tuple(Port(*fields) for fields in manifest["ports"][side])

    ends = np.cumsum(manifest["objects"])
    support, *objects = (
        code[end - size : end] for end, size in zip(ends, manifest["objects"], strict=True)
    )
    return Artifact(
        target=manifest["target"],
        triple=manifest["triple"],
        features=tuple(manifest["features"]),
        inputs=specs("inputs"),
        outputs=specs("outputs"),
        kernels=tuple(KernelInfo(name, tuple(nodes)) for name, nodes in manifest["kernels"]),
        failures=tuple(manifest["failures"]),
        support=support,
        objects=tuple(objects),
        weights=weights,
        late_outputs=tuple(manifest["late_outputs"]),
        slots=manifest["slots"],
        draws=manifest["draws"],
        ports=manifest["ports"] and (ports(0), ports(1)),
        frozen=tuple(manifest["frozen"]),
        device=manifest["device"] and _device(manifest["device"]),
        nesting=manifest["nesting"],
    )
