"""Reading the text of a module with one entry point."""

from __future__ import annotations

import dataclasses
import re
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TYPES: dict[str, np.dtype[Any]] = {
    f"{letter}{8 * size}": np.dtype(f"{kind}{size}")
    for letter, kind in ("bu", "uu", "si", "ff")
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
} | {"pred": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16), "tf32": np.dtype("f4")}


class KernelError(Exception):
    """The kernel does what a GPU would refuse, or what the ISA leaves undefined."""


class Instruction(NamedTuple):
    text: str
    guard: str
    opcode: str
    operands: list[Any]
    """Each is a name or a literal, or a list of them: {a, b}, p|q or [base+offset]."""


class Variable(NamedTuple):
    space: str
    alignment: int
    content: Array


@dataclasses.dataclass
class Program:
    name: str = ""
    most_threads: int = 1024
    parameters: list[str] = dataclasses.field(default_factory=list)
    registers: dict[str, np.dtype[Any]] = dataclasses.field(default_factory=dict)
    variables: dict[str, Variable] = dataclasses.field(default_factory=dict)
    labels: dict[str, int] = dataclasses.field(default_factory=dict)
    code: list[Instruction] = dataclasses.field(default_factory=list)


_VARIABLE = r"(?:\.extern |\.visible )?\.(\w+) \.align (\d+) \.(\w+) ([\w$]+)\[(\d*)\](?: = (.*))?"


def parse(text: str) -> Program:
    program = Program()
    text = re.sub(r"//.*|\.(version|target|address_size) .*", "", text)
    entry = re.search(r"\.visible \.entry (\w+)\((.*?)\)(.*?)\{", text, re.DOTALL)
    if not entry:
        raise KernelError("there is no entry point")
    program.name, program.parameters = entry[1], re.findall(r"(\w+)\s*(?:,|$)", entry[2])
    if limit := re.search(r"\.maxntid (\d+)", entry[3]):
        program.most_threads = int(limit[1])
    names: dict[str, str] = {}
    for piece in text.replace(entry[0], "").split(";"):
        statement = " ".join(piece.split()).lstrip("{} ")
        while label := re.match(r"([\w$]+):(?!:)[{} ]*", statement):
            program.labels[label[1]] = len(program.code)
            statement = statement[label.end() :]
        if found := re.fullmatch(r"\.reg \.(\w+) (.*)", statement):
            for name in _declared(found[2]):  # an inner scope may give a name another type
                names[name] = f"{name}:{found[1]}"
                is_flag, size = found[1] == "pred", TYPES[found[1]].itemsize
                program.registers[names[name]] = np.dtype(bool if is_flag else f"u{size}")
        elif found := re.fullmatch(_VARIABLE, statement):
            space, alignment, kind, name, count, values = found.groups("")
            content, given = np.zeros(int(count or 0), TYPES[kind]), re.findall(r"-?\d+", values)
            content[: len(given)] = [int(x) for x in given]
            program.variables[name] = Variable(space, int(alignment), content.view(np.uint8))
        elif statement and not statement.startswith(".pragma"):
            program.code.append(_instruction(statement, names))
    return program


def _declared(text: str) -> list[str]:
    if family := re.fullmatch(r"(.*)<(\d+)>", text):
        return [f"{family[1]}{number}" for number in range(int(family[2]))]
    return text.replace(",", " ").split()


def _instruction(text: str, names: dict[str, str]) -> Instruction:
    def words(operand: str) -> list[str]:
        found = re.findall(r"(!?)([-\w$%.]+)", operand)
        return [negation + names.get(word, word) for negation, word in found]

    guard, _, rest = text.partition(" ") if text[0] == "@" else ("", "", text)
    opcode, _, rest = rest.partition(" ")
    operands = [
        words(x) if re.search(r"[{[|]", x) else words(x)[0]
        for x in re.findall(r"\{.*?\}|[^, ]+", rest)
    ]
    return Instruction(text, "".join(words(guard)), opcode, operands)
