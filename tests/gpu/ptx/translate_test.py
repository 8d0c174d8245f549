"""The translator refuses what it does not know, and says where."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from syntax import PtxError
from translate import translate


def module(statement: str, directive: str = "") -> str:
    """The directive is on line 2, and the statement on line 7."""
    return f""".version 8.7
        {directive}
        .visible .entry example(.param .align 8 .b8 argument[16])
        {{
          .reg .b32 %r<3>; .reg .b64 %rd<3>; .reg .pred %p<2>;
          // A comment may hold anything; {{
          {statement}
        }}"""


class Refusals(unittest.TestCase):
    def expect_refusal(self, source: str, message: str, line: int = 7) -> None:
        with self.subTest(source):
            with self.assertRaisesRegex(PtxError, message) as caught:
                translate(source)
            self.assertEqual(caught.exception.line, line)

    def test_an_unknown_instruction(self) -> None:
        for statement in ("sad.u32 %r0, %r1, %r2, 0;", "@%p0 membar.gl;", "{ sqrt.rn.f32 %r0, %r1; }"):
            self.expect_refusal(module(statement), "unknown instruction")

    def test_an_unknown_modifier_of_a_known_instruction(self) -> None:
        for known, operands, unknown in [
            ("add.s32", "%r0, %r1, %r2", ["add.sat.s32", "add.cc.s32", "add.s32.x", "add.s8"]),
            ("add.rn.f32", "%r0, %r1, %r2", ["add.f32", "add.rz.f32", "add.rn.ftz.f32"]),
            ("cvt.rn.f16.f32", "%r0, %r1", ["cvt.rz.f16.f32", "cvt.rn.relu.f16.f32"]),
            ("cvt.s8.s32", "%r0, %r1", ["cvt.sat.s8.s32"]),
            ("prmt.b32", "%r0, %r1, %r2, 0", ["prmt.b32.f4e"]),
            ("setp.lt.f32", "%p0, %r1, %r2", ["setp.lt.ftz.f32"]),
            ("ld.global.u32", "%r0, [%rd0]", ["ld.global.nc.u32", "ld.volatile.global.u32", "ld.const.u32"]),
            ("ld.acquire.sys.global.u32", "%r0, [%rd0]", ["ld.acquire.gpu.global.u32"]),
            ("st.release.sys.global.u32", "[%rd0], %r0", ["st.release.cta.global.u32"]),
            ("atom.relaxed.sys.global.add.u32", "%r0, [%rd0], 1", ["atom.relaxed.sys.global.inc.u32"]),
            ("fence.acq_rel.sys", "", ["fence.acq_rel.gpu"]),
            ("barrier.sync", "1, 32", ["barrier.arrive"]),
        ]:
            translate(module(f"{known} {operands};"))
            for opcode in unknown:
                self.expect_refusal(module(f"{opcode} {operands};"), f"unknown instruction: {opcode}$")

    def test_unknown_operands(self) -> None:
        for statement, message in [
            ("mov.u32 %r0, %laneid;", "unknown u32 operand: %laneid"),
            ("mov.u32 %r3, 0;", "unknown register: %r3"),
            ("{ .reg .b32 inner; } mov.u32 inner, 0;", "unknown register: inner"),
            ("mov.f32 %r0, 1;", "unknown f32 operand"),
            ("mov.f32 %r0, 0d3ff0000000000000;", "unknown f32 operand"),
            ("setp.eq.s32 %p0|%p1, %r0, %r1;", "unknown register"),
            ("add.s32 %r0, %r1;", "with 2 operands"),
            ("bar.sync 1, 32, 0;", "with 3 operands"),
            ("ld.v4.u32 {%r0, %r1}, [%rd0];", "does not have 4 elements"),
            ("ld.u32 %r0, [%rd0+%rd1];", "unknown address"),
        ]:
            self.expect_refusal(module(statement), message)

    def test_an_unknown_directive(self) -> None:
        self.expect_refusal(module('.pragma "other";'), "unknown directive")
        for directive in (".global .b8 table[2] = {1, 2};", ".extern .shared .b8 all[];", ".address_size 32"):
            self.expect_refusal(module("ret;", directive), "unknown directive", line=2)

    def test_a_parameter_access_that_is_out_of_bounds_or_not_aligned(self) -> None:
        translate(module("ld.param.u64 %rd0, [argument+8];"))
        for offset in (16, -8, 4):
            self.expect_refusal(module(f"ld.param.u64 %rd0, [argument+{offset}];"), f"offset {offset} of 16")

    def test_the_command_fails_and_writes_nothing(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "a.ptx"), Path(folder, "a.cpp")
            source.write_text(module("brkpt;"))
            command = [sys.executable, "-B", str(Path(__file__).with_name("translate.py")), source, output]
            result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
            self.assertEqual(result.returncode, 1)
            self.assertEqual(result.stderr, f"{source}:7: unknown instruction: brkpt\n")
            self.assertFalse(output.exists())


if __name__ == "__main__":
    unittest.main()
