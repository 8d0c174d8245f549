"""Reads the text of a PTX module into variables, functions and statements."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise


class PtxError(Exception):
    """The translator does not know this PTX, or the PTX is wrong."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Variable:
    space: str
    name: str
    size: int


@dataclass(frozen=True)
class Statement:
    """A brace, a label with its colon, or a directive or instruction without its semicolon."""

    line: int
    text: str


@dataclass(frozen=True)
class Function:
    name: str
    line: int
    is_kernel: bool
    max_threads: int
    parameters: list[Variable]  # The result, if there is one, comes first.
    body: list[Statement]


@dataclass(frozen=True)
class Module:
    shared: list[Variable]
    functions: list[Function]


NAME = r"[A-Za-z_$%][\w$]*"
VARIABLE = re.compile(rf"\.(param|local|shared)(?: \.align \d+)? \.[busf](8|16|32|64) ({NAME})(?:\[(\d+)\])?")
HEAD = re.compile(
    rf"(?:\.visible |\.weak )?\.(?P<kind>func|entry) (?:\((?P<result>[^)]*)\) ?)?(?P<name>{NAME}) ?"
    r"\((?P<parameters>[^)]*)\)(?: \.maxntid (?P<threads>\d+)(?:, 1, 1)?)?(?: \.minnctapersm \d+)?"
)
STATEMENT = re.compile(
    rf"""\s*(?:
        (?P<header>\.(?:version|target|address_size)\b[^\n]*)
      | (?P<mark>[{{}}]|{NAME}:)
      | (?P<head>(?:\.\w+\s+)?\.(?:func|entry)\b[^{{;]*)(?={{)
      | (?P<plain>[^;]+);
    )""",
    re.VERBOSE,
)


def parse_variable(text: str) -> Variable:
    found = VARIABLE.fullmatch(text.strip())
    if not found:
        raise PtxError(f"unknown directive: {text.strip()}")
    space, bits, name, count = found.groups()
    return Variable(space, name, int(bits) // 8 * int(count or 1))


def split_operands(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    return [operand.strip() for operand in re.findall(r"(?:\{[^}]*\}|\([^)]*\)|[^,])+", text)]


def statements(source: str) -> Iterator[Statement]:
    source = re.sub(r"//[^\n]*", "", source).rstrip()
    line, counted, position = 1, 0, 0
    while position < len(source):
        found = STATEMENT.match(source, position)
        if not found or not found.lastgroup:
            raise PtxError("the last statement has no end", line)
        start, position = found.start(found.lastgroup), found.end()
        line += source.count("\n", counted, start)
        counted = start
        yield Statement(line, " ".join(found[found.lastgroup].split()))


def parse_function(head: re.Match[str], line: int, rest: Iterator[Statement]) -> Function:
    declarations = split_operands(head["result"] or "") + split_operands(head["parameters"].strip())
    parameters = [parse_variable(text) for text in declarations]
    body, depth = [], 0
    for statement in rest:
        body.append(statement)
        depth += {"{": 1, "}": -1}.get(statement.text, 0)
        if depth == 0:
            threads = int(head["threads"] or 1024)
            return Function(head["name"], line, head["kind"] == "entry", threads, parameters, body)
    raise PtxError(f"{head['name']} has no end")


def parse(source: str) -> Module:
    module = Module([], [])
    found = list(statements(source))
    # A head that no body follows is a declaration, and the definition will repeat it.
    defined = {head.line for head, after in pairwise(found) if after.text == "{"}
    rest = iter(found)
    for statement in rest:
        try:
            if head := HEAD.fullmatch(statement.text):
                if statement.line in defined:
                    module.functions.append(parse_function(head, statement.line, rest))
            elif statement.text.startswith(".shared"):
                module.shared.append(parse_variable(statement.text))
            elif not re.fullmatch(r"\.version [\d.]+|\.target sm_\d+|\.address_size 64", statement.text):
                raise PtxError(f"unknown directive: {statement.text}")
        except PtxError as error:
            raise PtxError(str(error), statement.line) from None
    # nvcc declares a shared variable inside a function if no other function uses it.
    inside = (statement.text for function in module.functions for statement in function.body)
    module.shared.extend(parse_variable(text) for text in inside if text.startswith(".shared"))
    return module
