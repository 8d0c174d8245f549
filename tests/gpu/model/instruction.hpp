// One decoded instruction of sm_90 machine code (SASS).
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tutti::gpu_model {

using Cycle = std::int64_t;

inline constexpr int kLanes = 32;
template <typename T>
using PerLane = std::array<T, kLanes>;
using Lanes = PerLane<std::uint32_t>;  // the contents of one register
using Mask = std::uint32_t;            // a bit for each lane
inline constexpr Mask kAllLanes = ~Mask{0};

// A warp keeps all its 32-bit registers in one table, and a uniform register holds the same value in every
// lane. RZ has four entries, so that it can be read as a 128-bit operand.
inline constexpr int kZeroRegister = 0;
inline constexpr int kFirstConvergenceBarrier = 4;
inline constexpr int kFirstUniformRegister = kFirstConvergenceBarrier + 16;
inline constexpr int kFirstGeneralRegister = kFirstUniformRegister + 64;

inline constexpr int kTruePredicate = 7;
inline constexpr int kFirstUniformPredicate = 8;
inline constexpr int kNoScoreboard = 7;
inline constexpr int kInstructionBytes = 16;

// The suffixes that the model knows, of opcodes and of operands.
// clang-format off
inline constexpr auto kModifierNames = std::to_array<std::string_view>({
    "32", "64", "128", "U8", "S8", "U16", "S16", "U32", "S32", "U64", "S64", "F16", "BF16", "F32", "F64", "E4M3",
    "E5M2", "LT", "LE", "GT", "GE", "EQ", "NE", "LTU", "LEU", "GTU", "GEU", "EQU", "NEU", "NAN", "NUM", "AND", "OR",
    "XOR", "EX", "X", "HI", "WIDE", "SX32", "L", "R", "W", "SH", "LUT", "MOV", "IADD", "SHL", "FTZ", "RP", "RM", "RZ",
    "TRUNC", "NTZ", "RCP", "RCP64H", "RSQ", "SATFINITE", "PACK_AB", "PACK_AB_MERGE_C", "UNPACK_B", "MMA", "H0_H0",
    "H1_H1", "H1", "B1", "B2", "B3", "E", "STRONG", "SYS", "GPU", "SM", "CTA", "CONSTANT", "LU", "ADD", "ALL", "ANY",
    "SC", "IVALL", "SYNC", "ARV", "RED", "DEFER_BLOCKING", "RESULT", "CLEAR", "REL", "NOINC", "NODEC", "DIV", "CONV",
    "COLLECTIVE", "IDX", "UP", "DOWN", "BFLY"});
// clang-format on

// Is kModifierNames.size() for an unknown name.
constexpr std::size_t modifier_number(std::string_view name) {
  return std::ranges::find(kModifierNames, name) - kModifierNames.begin();
}

// A modifier's name, which is looked up while compiling, so that a misspelt one does not compile.
struct Modifier {
  consteval Modifier(const char* name) : number(modifier_number(kModifierNames.at(modifier_number(name)))) {}
  std::size_t number;
};

enum class SpecialRegister : std::uint8_t {
  zero,
  thread,
  block,
  lane,
  lower_lanes,
  shared_window,
  clock,
  global_timer
};

struct Operand {
  enum class Kind : std::uint8_t {
    none,
    reg,
    immediate,
    predicate,
    all_predicates,
    special,
    memory,
    constant
  };

  Kind kind = Kind::none;
  bool negated = false;
  bool inverted = false;
  bool absolute = false;
  bool wide = false;                   // the register of an address is a 64-bit pair
  std::uint8_t bank = 0;               // of a constant
  std::uint8_t scale = 1;              // multiplies the register of an address
  std::int16_t index = kZeroRegister;  // of the register or the predicate
  std::int16_t base = kZeroRegister;   // the uniform register that an address adds
  std::uint32_t value = 0;             // an immediate, a label's address, an offset or a SpecialRegister
  const Lanes* broadcast = nullptr;    // an immediate's value in every lane
};
inline constexpr Operand kTrue{.kind = Operand::Kind::predicate, .index = kTruePredicate};

// The functional units that take more than a cycle to accept a warp's instruction.
enum class Pipe : std::uint8_t { other, alu, multiplier, transcendental };
inline constexpr int kPipes = 4;

class Execution;

struct Opcode {
  std::string_view name;
  void (*execute)(Execution&);
  std::string_view modifiers{};  // those that `execute` honours or that change nothing, between spaces
  Pipe pipe = Pipe::other;
  bool optional_predicates = false;  // whether predicates may come before or after its first operand
};
std::span<const Opcode> control_opcodes();
std::span<const Opcode> floating_point_opcodes();
std::span<const Opcode> integer_opcodes();
std::span<const Opcode> load_store_opcodes();

struct Instruction {
  [[nodiscard]] bool has(Modifier modifier) const { return modifiers[modifier.number]; }

  void (*execute)(Execution&) = nullptr;
  std::bitset<kModifierNames.size()> modifiers;
  bool uniform = false;  // runs once for the warp, on the uniform datapath

  // What the assembler wrote for the scheduler.
  std::uint8_t stall = 1;
  std::uint8_t write_scoreboard = kNoScoreboard;  // held until the result is written
  std::uint8_t read_scoreboard = kNoScoreboard;   // held until the operands are read
  std::uint8_t awaited_scoreboards = 0;           // a bit for each

  Pipe pipe = Pipe::other;
  std::uint8_t pipe_cycles = 1;

  Operand guard = kTrue;
  std::array<Operand, 2> predicates{kTrue, kTrue};  // the optional ones: carries, or a branch's condition
  int operand_count = 0;
  std::array<Operand, 7> operands{};
  std::string text;
};

}  // namespace tutti::gpu_model
