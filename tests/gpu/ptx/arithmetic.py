"""The instructions that compute one register from others, as the PTX ISA defines them."""

import re
from functools import cache
from typing import NamedTuple

SIGNED = "(?P<T>s(?P<N>16|32|64))"
UNSIGNED = "(?P<T>[ub](?P<N>16|32|64))"
INTEGER = "(?P<T>[su](?P<N>16|32|64))"
BITS = "(?P<T>b(?P<N>16|32|64))"
FLOAT = "(?P<T>f(?P<N>32|64))"
ANY_INTEGER = "[su](?:8|16|32|64)"

# Each row has a pattern for the opcode with all its modifiers, the operands' types with the result's first,
# and the result in C++. A pattern's groups may be used in the other two, and a to d are the inputs. Sums and
# products are unsigned, as C++ lets only those wrap.
TABLE = [
    (rf"add\.{INTEGER}", "{T} u{N} u{N}", "{a} + {b}"),
    (rf"sub\.{INTEGER}", "{T} u{N} u{N}", "{a} - {b}"),
    (rf"neg\.{SIGNED}", "{T} u{N}", "-{a}"),
    (rf"abs\.{SIGNED}", "{T} {T}", "{a} < 0 ? -(u64){a} : {a}"),
    (rf"mul\.lo\.{INTEGER}", "{T} u{N} u{N}", "1U * {a} * {b}"),
    (rf"mad\.lo\.{INTEGER}", "{T} u{N} u{N} u{N}", "1U * {a} * {b} + {c}"),
    (rf"mul\.hi\.{INTEGER}", "{T} {T} {T}", "(u128){a} * {b} >> {N}"),
    (r"mul\.wide\.(?P<S>[su])16", "{S}32 {S}16 {S}16", "(u32){a} * {b}"),
    (r"mul\.wide\.(?P<S>[su])32", "{S}64 {S}32 {S}32", "(u64){a} * {b}"),
    (r"mad\.wide\.(?P<S>[su])32", "{S}64 {S}32 {S}32 u64", "(u64){a} * {b} + {c}"),
    (rf"div\.{INTEGER}", "{T} {T} {T}", "quotient<{T}>({a}, {b})"),
    (rf"rem\.{INTEGER}", "{T} {T} {T}", "remainder<{T}>({a}, {b})"),
    (rf"min\.{INTEGER}", "{T} {T} {T}", "{a} < {b} ? {a} : {b}"),
    (rf"max\.{INTEGER}", "{T} {T} {T}", "{a} > {b} ? {a} : {b}"),
    # Bits and predicates.
    (r"and\.(?P<T>pred|b16|b32|b64)", "{T} {T} {T}", "{a} & {b}"),
    (r"or\.(?P<T>pred|b16|b32|b64)", "{T} {T} {T}", "{a} | {b}"),
    (r"xor\.(?P<T>pred|b16|b32|b64)", "{T} {T} {T}", "{a} ^ {b}"),
    (r"not\.pred", "pred pred", "!{a}"),
    (rf"not\.{BITS}", "{T} {T}", "~{a}"),
    (rf"shl\.{BITS}", "{T} {T} u32", "{b} < {N} ? {a} << {b} : 0"),
    (rf"shr\.{UNSIGNED}", "{T} {T} u32", "{b} < {N} ? {a} >> {b} : 0"),
    (rf"shr\.{SIGNED}", "{T} {T} u32", "{a} >> ({b} < {N} ? {b} : {N} - 1)"),
    (r"shf\.l\.wrap\.b32", "b32 b32 b32 u32", "((u64){b} << 32 | {a}) << ({c} & 31) >> 32"),
    (r"shf\.r\.wrap\.b32", "b32 b32 b32 u32", "((u64){b} << 32 | {a}) >> ({c} & 31)"),
    (r"shf\.l\.clamp\.b32", "b32 b32 b32 u32", "((u64){b} << 32 | {a}) << ({c} < 32 ? {c} : 32) >> 32"),
    (r"shf\.r\.clamp\.b32", "b32 b32 b32 u32", "((u64){b} << 32 | {a}) >> ({c} < 32 ? {c} : 32)"),
    (r"bfe\.(?P<T>[su](32|64))", "{T} {T} u32 u32", "extract_field<{T}>({a}, {b}, {c})"),
    (r"bfi\.(?P<T>b32|b64)", "{T} {T} {T} u32 u32", "insert_field({a}, {b}, {c}, {d})"),
    (r"prmt\.b32", "b32 b32 b32 b32", "permute({a}, {b}, {c})"),
    (r"lop3\.b32", "b32 b32 b32 b32 u8", "look_up_bits({a}, {b}, {c}, {d})"),
    (r"popc\.(?P<T>b32|b64)", "u32 {T}", "__builtin_popcountll({a})"),
    (r"clz\.b(?P<N>32|64)", "u32 b{N}", "{a} ? __builtin_clzll({a}) - (64 - {N}) : {N}"),
    (r"selp\.(?P<T>[bsu](16|32|64)|f32|f64)", "{T} {T} {T} pred", "{c} ? {a} : {b}"),
    # Without .rn the assembler may fuse a product with a sum, so those forms have no single meaning.
    (rf"add\.rn\.{FLOAT}", "{T} {T} {T}", "add_{T}({a}, {b})"),
    (rf"sub\.rn\.{FLOAT}", "{T} {T} {T}", "subtract_{T}({a}, {b})"),
    (rf"mul\.rn\.{FLOAT}", "{T} {T} {T}", "multiply_{T}({a}, {b})"),
    (rf"div\.rn\.{FLOAT}", "{T} {T} {T}", "divide_{T}({a}, {b})"),
    (rf"neg\.{FLOAT}", "{T} {T}", "{a} ^ 1ULL << ({N} - 1)"),
    (rf"abs\.{FLOAT}", "{T} {T}", "{a} & ~(1ULL << ({N} - 1))"),
    (rf"setp\.nan\.{FLOAT}", "pred {T} {T}", "__builtin_isunordered(AS_{T}({a}), AS_{T}({b}))"),
    (rf"setp\.num\.{FLOAT}", "pred {T} {T}", "!__builtin_isunordered(AS_{T}({a}), AS_{T}({b}))"),
    (rf"setp\.ne\.{FLOAT}", "pred {T} {T}", "__builtin_islessgreater(AS_{T}({a}), AS_{T}({b}))"),
    (rf"setp\.equ\.{FLOAT}", "pred {T} {T}", "!__builtin_islessgreater(AS_{T}({a}), AS_{T}({b}))"),
    # Conversions. Of two inputs, the first goes to the result's upper half.
    (rf"cvt\.(?P<D>{ANY_INTEGER})\.(?P<S>{ANY_INTEGER})", "{D} {S}", "{a}"),
    (rf"cvt\.rn\.f32\.(?P<S>{ANY_INTEGER})", "f32 {S}", "__builtin_bit_cast(u32, (float){a})"),
    (rf"cvt\.rn\.f64\.(?P<S>{ANY_INTEGER})", "f64 {S}", "__builtin_bit_cast(u64, (double){a})"),
    (r"cvt\.rzi\.(?P<D>[su](32|64))\.f64", "{D} f64", "truncate<{D}>({a})"),
    (r"cvt\.rn\.f32\.f64", "f32 f64", "__builtin_bit_cast(u32, (float)AS_f64({a}))"),
    (r"cvt\.f64\.f32", "f64 f32", "__builtin_bit_cast(u64, (double)AS_f32({a}))"),
    (r"cvt\.f32\.(?P<S>f16|bf16)", "f32 {S}", "from_{S}({a})"),
    (r"cvt\.rn\.(?P<D>f16|bf16)\.f32", "{D} f32", "to_{D}({a})"),
    (r"cvt\.rn\.(?P<D>f16|bf16)x2\.f32", "{D}x2 f32 f32", "(u32)to_{D}({a}) << 16 | to_{D}({b})"),
    (r"cvt\.rn\.satfinite\.(?P<D>e4m3|e5m2)x2\.f32", "{D}x2 f32 f32", "to_{D}({a}) << 8 | to_{D}({b})"),
    (
        r"cvt\.rn\.f16x2\.(?P<S>e4m3|e5m2)x2",
        "f16x2 {S}x2",
        "(u32)to_f16(from_{S}({a} >> 8)) << 16 | to_f16(from_{S}({a}))",
    ),
]

ORDERINGS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}
TABLE += [
    (rf"setp\.{name}\.(?P<T>[bsu](16|32|64))", "pred {T} {T}", f"{{a}} {sign} {{b}}")
    for name, sign in {"eq": "==", "ne": "!=", **ORDERINGS}.items()
]
TABLE += [
    (rf"setp\.{name}\.{FLOAT}", "pred {T} {T}", f"AS_{{T}}({{a}}) {sign} AS_{{T}}({{b}})")
    for name, sign in {"eq": "==", "neu": "!=", **ORDERINGS}.items()
]
# An unordered comparison holds if either input is NaN, so it is the negation of its opposite.
TABLE += [
    (rf"setp\.{name}\.{FLOAT}", "pred {T} {T}", f"!(AS_{{T}}({{a}}) {sign} AS_{{T}}({{b}}))")
    for name, sign in {"ltu": ">=", "leu": ">", "gtu": "<=", "geu": "<"}.items()
]


class Form(NamedTuple):
    types: list[str]
    value: str  # a format with the inputs as its positional fields


@cache
def find_form(opcode: str) -> Form | None:
    for pattern, types, value in TABLE:
        if found := re.fullmatch(pattern, opcode):
            groups = found.groupdict()
            return Form(
                types.format(**groups).split(), value.format(a="{0}", b="{1}", c="{2}", d="{3}", **groups)
            )
    return None
