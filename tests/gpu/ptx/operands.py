"""Turns PTX operands into C++. A register is an unsigned variable, so a float is held as its bits."""

import re
from collections import ChainMap
from dataclasses import dataclass, field

from syntax import NAME, PtxError, Variable, split_operands

SPECIAL_REGISTERS = {
    "%tid.x": "thread.index",
    "%ntid.x": "thread.count",
    "%ctaid.x": "thread.block",
    "%nctaid.x": "thread.blocks",
    "%globaltimer": "global_timer()",
}
PACKED_BITS = {"f16x2": 32, "bf16x2": 32, "e4m3x2": 16, "e5m2x2": 16, "bf16": 16}


def bits_of(kind: str) -> int:
    return PACKED_BITS.get(kind) or int(kind[1:])


def cpp_type(kind: str) -> str:
    if kind == "pred":
        return "bool"
    return f"{'s' if kind[0] == 's' else 'u'}{bits_of(kind)}"


def identifier(name: str) -> str:
    """The prefix keeps PTX's names apart from C++'s keywords and from the support functions."""
    return ("R" + name[1:] if name[0] == "%" else "N" + name).replace("$", "_")


def elements(operand: str) -> list[str]:
    return split_operands(operand[1:-1]) if operand[0] == "{" else [operand]


def split_address(operand: str) -> tuple[str, int]:
    found = re.fullmatch(rf"\[ ?({NAME}) ?(?:\+ ?(-?\d+))? ?\]", operand)
    if not found:
        raise PtxError(f"unknown address: {operand}")
    return found[1], int(found[2] or 0)


@dataclass
class Scope:
    """The names that an instruction can use."""

    registers: ChainMap[str, str] = field(default_factory=ChainMap)  # to the C++ type
    variables: ChainMap[str, Variable] = field(default_factory=ChainMap)
    branch_targets: dict[str, list[str]] = field(default_factory=dict)
    addressed: set[str] = field(default_factory=set)  # the variables whose address has been taken

    def inner(self) -> "Scope":
        return Scope(
            self.registers.new_child(), self.variables.new_child(), self.branch_targets, self.addressed
        )

    def read(self, operand: str, kind: str) -> str:
        wanted = cpp_type(kind)
        if operand in self.registers:
            return f"({wanted})" * (self.registers[operand] != wanted) + identifier(operand)
        if operand[0] == "!" and kind == "pred":
            return "!" + self.read(operand[1:], kind)
        if operand in SPECIAL_REGISTERS:
            return f"({wanted}){SPECIAL_REGISTERS[operand]}"
        if operand in self.variables:
            self.addressed.add(operand)
            return f"({wanted}){identifier(operand)}_address"
        if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", operand):
            if kind != "pred" and bits_of(kind) == 4 * len(operand[2:]):
                return f"({wanted})0x{operand[2:]}ULL"
        elif re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|\d+)U?", operand) and kind[0] != "f":
            return f"({wanted}){operand.rstrip('U')}ULL"
        raise PtxError(f"unknown {kind} operand: {operand}")

    def write(self, operand: str, kind: str, value: str) -> str:
        """A register that is wider than `kind` gets the value extended, by its sign if it has one."""
        if operand == "_":
            return f"(void)({value});"
        if operand not in self.registers:
            raise PtxError(f"unknown register: {operand}")
        return f"{identifier(operand)} = ({cpp_type(kind)})({value});"

    def address(self, operand: str) -> str:
        base, offset = split_address(operand)
        return f"{self.read(base, 'u64')} + {offset}"
