"""Turns one PTX instruction into C++. A pattern must match the whole opcode, so no modifier is ignored."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from arithmetic import find_form
from operands import Scope, bits_of, cpp_type, elements, identifier, split_address
from syntax import PtxError, split_operands


@dataclass(frozen=True)
class Instruction:
    opcode: re.Match[str]
    operands: list[str]
    scope: Scope
    line: int


Rule = Callable[[Instruction], str]
RULES: list[tuple[re.Pattern[str], tuple[int, ...], Rule]] = []


def rule(pattern: str, *operand_counts: int) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.append((re.compile(pattern), operand_counts, function))
        return function

    return add


def translate_instruction(text: str, scope: Scope, line: int) -> str:
    if text[0] == "@":
        guard, _, text = text[1:].partition(" ")
        return f"if ({scope.read(guard, 'pred')}) {{ {translate_instruction(text, scope, line)} }}"
    opcode, _, rest = text.partition(" ")
    operands = split_operands(rest)

    def expect_operands(*counts: int) -> None:
        if len(operands) not in counts:
            raise PtxError(f"unknown form of {opcode}, with {len(operands)} operands")

    if form := find_form(opcode):
        expect_operands(len(form.types))
        inputs = map(scope.read, operands[1:], form.types[1:])
        return scope.write(operands[0], form.types[0], form.value.format(*inputs))
    for pattern, counts, function in RULES:
        if found := pattern.fullmatch(opcode):
            expect_operands(*counts)
            return function(Instruction(found, operands, scope, line))
    raise PtxError(f"unknown instruction: {opcode}")


@rule(r"mov\.(pred|[bsu](?:16|32|64)|f32|f64)", 2)
def move(it: Instruction) -> str:
    """A vector on either side is unpacked or packed, with its first element in the lowest bits."""
    kind, (to, source) = it.opcode[1], it.operands
    if "{" not in (to[0], source[0]):
        return it.scope.write(to, kind, it.scope.read(source, kind))
    parts = elements(to if to[0] == "{" else source)
    width = bits_of(kind) // len(parts)
    if to[0] == "{":
        whole = it.scope.read(source, kind)
        return " ".join(
            it.scope.write(part, f"b{width}", f"{whole} >> {i * width}") for i, part in enumerate(parts)
        )
    shifted = (
        f"({cpp_type(kind)}){it.scope.read(part, f'b{width}')} << {i * width}" for i, part in enumerate(parts)
    )
    return it.scope.write(to, kind, " | ".join(shifted))


@rule(r"cvta(\.to)?\.(global|shared|local|param)\.u64", 2)
def convert_address(it: Instruction) -> str:
    window = "" if it.opcode[2] == "global" else " - kWindow" if it.opcode[1] else " + kWindow"
    return it.scope.write(it.operands[0], "u64", it.scope.read(it.operands[1], "u64") + window)


def vector(operand: str, length: str | None) -> list[str]:
    parts = elements(operand)
    if len(parts) != int(length or 1):
        raise PtxError(f"{operand} does not have {length or 1} elements")
    return parts


def named_parameter(it: Instruction, operand: str, size: int) -> str | None:
    """Calls make most accesses. Their addresses are constants, which can be checked here and not in a run."""
    base, offset = split_address(operand)
    if it.opcode["space"] != "param" or base not in it.scope.variables:
        return None
    available = it.scope.variables[base].size
    if offset % size or not 0 <= offset <= available - size:
        raise PtxError(f"access of {size} bytes at offset {offset} of {available}: {base}")
    return f"{identifier(base)} + {offset}"


PLAIN = (
    r"(?:\.(?P<space>global|shared|local|param))?(?:\.v(?P<length>[24]))?"
    r"\.(?P<kind>[bsu](?:8|16|32|64)|f32|f64)"
)


@rule("ld" + PLAIN, 2)
def load(it: Instruction) -> str:
    kind, parts = it.opcode["kind"], vector(it.operands[0], it.opcode["length"])
    size = bits_of(kind) // 8 * len(parts)
    place = named_parameter(it, it.operands[1], size)
    if place:
        values = f"(({cpp_type(kind)}*)({place}))"
        return " ".join(it.scope.write(part, kind, f"{values}[{i}]") for i, part in enumerate(parts))
    space, address = it.opcode["space"] or "generic", it.scope.address(it.operands[1])
    writes = " ".join(it.scope.write(part, kind, f"at[{i}]") for i, part in enumerate(parts))
    return f"{{ auto at = ({cpp_type(kind)}*)to_read(thread, Space::{space}, {address}, {size}); {writes} }}"


@rule("st" + PLAIN, 2)
def store(it: Instruction) -> str:
    kind, parts = it.opcode["kind"], vector(it.operands[1], it.opcode["length"])
    size = bits_of(kind) // 8 * len(parts)
    values = [it.scope.read(part, kind) for part in parts]
    place = named_parameter(it, it.operands[0], size)
    if place:
        return " ".join(f"(({cpp_type(kind)}*)({place}))[{i}] = {value};" for i, value in enumerate(values))
    space, address = it.opcode["space"] or "generic", it.scope.address(it.operands[0])
    return (
        f"{{ {cpp_type(kind)} data[] = {{{', '.join(values)}}}; "
        f"store(thread, Space::{space}, {address}, data, {size}); }}"
    )


# The stand-in's ordered accessors have system scope, so no narrower scope is known.
@rule(r"ld\.(acquire|relaxed)\.sys\.global\.[bu](32|64)", 2)
def load_ordered(it: Instruction) -> str:
    order, bits = it.opcode.groups()
    value = f"load_{order}<u{bits}>(thread, {it.scope.address(it.operands[1])})"
    return it.scope.write(it.operands[0], f"u{bits}", value)


@rule(r"st\.(release|relaxed)\.sys\.global\.[bu](32|64)", 2)
def store_ordered(it: Instruction) -> str:
    order, bits = it.opcode.groups()
    value = it.scope.read(it.operands[1], f"u{bits}")
    return f"store_{order}<u{bits}>({it.scope.address(it.operands[0])}, {value});"


@rule(r"ld\.relaxed\.sys\.global\.v2\.[bu]64", 2)
def load_pair(it: Instruction) -> str:
    low, high = vector(it.operands[0], "2")
    writes = f"{it.scope.write(low, 'u64', 'pair.low')} {it.scope.write(high, 'u64', 'pair.high')}"
    return f"{{ Pair pair = load_pair(thread, {it.scope.address(it.operands[1])}); {writes} }}"


@rule(r"st\.relaxed\.sys\.global\.v2\.[bu]64", 2)
def store_pair(it: Instruction) -> str:
    low, high = (it.scope.read(part, "u64") for part in vector(it.operands[1], "2"))
    return f"store_pair({it.scope.address(it.operands[0])}, {low}, {high});"


@rule(r"atom\.relaxed\.sys\.global\.add\.u32", 3)
def atomic_add(it: Instruction) -> str:
    old, address, value = it.operands
    return it.scope.write(
        old, "u32", f"fetch_add({it.scope.address(address)}, {it.scope.read(value, 'u32')})"
    )


@rule(r"fence\.acq_rel\.sys", 0)
def fence(_: Instruction) -> str:
    return "fence();"


def barrier_arguments(it: Instruction, operands: list[str]) -> str:
    """Threads must meet at one `bar` instruction, but may come to a `barrier` from different ones."""
    number, threads = (it.scope.read(operand, "u32") for operand in [*operands, "0"][:2])
    return f"{number}, {threads}, {it.line if it.opcode[1] == 'bar' else 0}"


@rule(r"(bar|barrier)\.sync", 1, 2)
def barrier(it: Instruction) -> str:
    return f"barrier({barrier_arguments(it, it.operands)});"


@rule(r"(bar|barrier)\.red\.(and|or)\.pred", 3, 4)
def barrier_with_vote(it: Instruction) -> str:
    outcome, *place, vote = it.operands
    value = f"barrier_{it.opcode[2]}({barrier_arguments(it, place)}, {it.scope.read(vote, 'pred')})"
    return it.scope.write(outcome, "pred", value)


@rule(r"bra(\.uni)?", 1)
def branch(it: Instruction) -> str:
    return f"goto {identifier(it.operands[0])};"


@rule(r"brx\.idx(\.uni)?", 2)
def branch_by_index(it: Instruction) -> str:
    index, table = it.operands
    if table not in it.scope.branch_targets:
        raise PtxError(f"unknown branch targets: {table}")
    targets = it.scope.branch_targets[table]
    cases = " ".join(f"case {i}: goto {identifier(label)};" for i, label in enumerate(targets))
    return f"switch ({it.scope.read(index, 'u32')}) {{ {cases} default: trap({it.line}); }}"


@rule(r"call(\.uni)?", 1, 2, 3)
def call(it: Instruction) -> str:
    names = [operand for operand in it.operands if operand[0] != "("]
    lists = [operand[1:-1].strip() for operand in it.operands if operand[0] == "("]
    arguments = [argument for text in lists for argument in split_operands(text)]
    if len(names) != 1 or any(argument not in it.scope.variables for argument in arguments):
        raise PtxError("unknown form of call: it must name a function, and pass .param variables")
    return f"{identifier(names[0])}({', '.join(['thread', *map(identifier, arguments)])});"


@rule(r"ret", 0)
def leave(_: Instruction) -> str:
    return "return;"


@rule(r"trap", 0)
def trap(it: Instruction) -> str:
    return f"trap({it.line});"
