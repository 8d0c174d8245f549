#include "tests/gpu/model/decode.hpp"

#include <charconv>
#include <optional>

#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {
namespace {

using OperandKind = Operand::Kind;

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

const Opcode* find_opcode(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Opcode*> all;
    for (const auto table :
         {control_opcodes(), floating_point_opcodes(), integer_opcodes(), load_store_opcodes()})
      for (const Opcode& opcode : table) all[opcode.name] = &opcode;
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

std::optional<int> register_in(std::string_view name) {
  if (name == "RZ" || name == "URZ") return kZeroRegister;
  if (take_prefix(name, "UR")) return kFirstUniformRegister + number_in(name);
  if (take_prefix(name, "R")) return kFirstGeneralRegister + number_in(name);
  if (take_prefix(name, "B")) return kFirstConvergenceBarrier + number_in(name);
  return std::nullopt;
}

std::optional<int> predicate_in(std::string_view name) {
  if (name == "PT" || name == "UPT") return kTruePredicate;
  if (take_prefix(name, "UP")) return kFirstUniformPredicate + number_in(name);
  if (take_prefix(name, "P")) return number_in(name);
  return std::nullopt;
}

SpecialRegister special_register_in(std::string_view name) {
  if (name == "SRZ" || name == "SR_CgaCtaId") return SpecialRegister::zero;  // a cluster is one block
  if (name == "SR_TID.X") return SpecialRegister::thread;
  if (name == "SR_CTAID.X") return SpecialRegister::block;
  if (name == "SR_LANEID") return SpecialRegister::lane;
  if (name == "SR_LTMASK") return SpecialRegister::lower_lanes;
  if (name == "SR_SWINHI") return SpecialRegister::shared_window;
  if (name == "SR_CLOCKLO") return SpecialRegister::clock;
  if (name == "SR_GLOBALTIMERLO") return SpecialRegister::global_timer;
  fail(tuttiInternalError, "unknown special register {}", name);
}

// Such as "[R2.X4+UR4+0x10]", "desc[UR8][R4.64+-0x8]" or "c[0x0][R0+0x228]".
Operand address_in(std::string_view text) {
  Operand address{.kind = OperandKind::memory};
  if (take_prefix(text, "c[")) {
    address.kind = OperandKind::constant;
    address.bank = number_in(take_word(text, "]"));
  }
  text.remove_prefix(text.rfind('['));
  for (std::string_view term; !(term = take_word(text, "[+]")).empty();) {
    const std::string_view name = take_word(term, ".");
    if (const std::optional<int> index = register_in(name))
      (name.starts_with('U') ? address.base : address.index) = *index;
    else
      address.value = number_in(name);
    if (term == ".64")
      address.wide = true;
    else if (take_prefix(term, ".X"))
      address.scale = number_in(term);
    else if (!term.empty() && term != ".U32")
      fail(tuttiInternalError, "unknown modifier {} of an address", term);
  }
  return address;
}

class Decoder {
 public:
  Decoder(std::uint64_t low, const Labels& labels) : float_immediate_(low >> 32), labels_(labels) {}

  Instruction decode(std::string_view text) {
    instruction_.text = text;
    text = text.substr(0, text.find("(*"));  // an annotation, such as a jump table's targets
    if (take_prefix(text, "@")) instruction_.guard = operand_in(take_word(text, " "));
    read_opcode(take_word(text, " "));
    for (std::string_view word; !(word = take_word(text, ", ")).empty();) add(operand_in(word));
    choose_pipe();
    return std::move(instruction_);
  }

 private:
  void read_opcode(std::string_view text) {
    const std::string_view name = take_word(text, ".");
    opcode_ = find_opcode(name);
    if (!opcode_ && name.starts_with('U')) {
      opcode_ = find_opcode(name.substr(1));
      instruction_.uniform = true;
    }
    if (!opcode_) fail(tuttiInternalError, "unknown instruction {}", name);
    instruction_.execute = opcode_->execute;
    add_modifiers(text);
  }

  void add_modifiers(std::string_view suffixes) {
    for (std::string_view name; !(name = take_word(suffixes, ".")).empty();) {
      if (name == "reuse") continue;  // a hint for the operand cache
      std::string_view allowed = opcode_->modifiers;
      while (take_word(allowed, " ") != name)
        if (allowed.empty()) fail(tuttiInternalError, "unknown modifier .{} of {}", name, opcode_->name);
      instruction_.modifiers.set(modifier_number(name));
    }
  }

  static Operand immediate(std::uint32_t value) { return {.kind = OperandKind::immediate, .value = value}; }

  Operand operand_in(std::string_view text) {
    if (text.starts_with('`')) {
      const auto label = labels_.find(take_word(text, "`()"));
      if (label == labels_.end()) fail(tuttiInternalError, "unknown label");
      return immediate(label->second);
    }
    if (text.ends_with(']')) {
      if (!text.starts_with('[') && !text.starts_with("c[") && !text.starts_with("desc["))
        fail(tuttiInternalError, "unknown operand {}", text);
      return address_in(text);
    }
    if (text.starts_with("0x") || text.starts_with("-0x")) return immediate(number_in(text));
    if (take_prefix(text, "SB")) return immediate(number_in(text));
    if (text.starts_with("SR"))
      return {.kind = OperandKind::special, .value = static_cast<std::uint32_t>(special_register_in(text))};
    if (text == "PR" || text == "UPR") return {.kind = OperandKind::all_predicates};

    Operand operand;
    operand.negated = take_prefix(text, "-");
    // The encoding has a float's exact bits, which its decimal spelling may lack.
    if (text.ends_with("INF") || text.ends_with("NAN") || text.find_first_of("0123456789") == 0)
      return immediate(float_immediate_);
    operand.inverted = take_prefix(text, "~") || take_prefix(text, "!");
    operand.absolute = text.starts_with('|');
    const std::string_view name = take_word(text, "|.");
    for (std::string_view suffixes; !(suffixes = take_word(text, "|")).empty();) add_modifiers(suffixes);
    const std::optional<int> predicate = predicate_in(name);
    const std::optional<int> index = predicate ? predicate : register_in(name);
    if (!index) fail(tuttiInternalError, "unknown operand {}", name);
    operand.kind = predicate ? OperandKind::predicate : OperandKind::reg;
    operand.index = *index;
    return operand;
  }

  void add(const Operand& operand) {
    if (operand.kind == OperandKind::constant && opcode_->name != "LDC")
      fail(tuttiInternalError, "unknown use of a constant bank by {}", opcode_->name);
    if (operand.kind == OperandKind::predicate && opcode_->optional_predicates &&
        instruction_.operand_count <= 1)
      instruction_.predicates.at(optional_predicates_++) = operand;
    else
      instruction_.operands.at(instruction_.operand_count++) = operand;
  }

  // A scheduler has 16 integer lanes and 4 for transcendentals. A 64-bit product takes two passes.
  void choose_pipe() {
    instruction_.pipe = instruction_.uniform ? Pipe::other : opcode_->pipe;
    if (instruction_.pipe == Pipe::alu) instruction_.pipe_cycles = 2;
    if (instruction_.pipe == Pipe::multiplier)
      instruction_.pipe_cycles = instruction_.has("WIDE") || instruction_.has("HI") ? 4 : 2;
    if (instruction_.pipe == Pipe::transcendental) instruction_.pipe_cycles = 8;
  }

  std::uint32_t float_immediate_;
  const Labels& labels_;
  const Opcode* opcode_ = nullptr;
  int optional_predicates_ = 0;
  Instruction instruction_;
};

}  // namespace

std::uint64_t number_in(std::string_view text) {
  std::string_view digits = text;
  const bool negative = take_prefix(digits, "-");
  const int base = take_prefix(digits, "0x") ? 16 : 10;
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end()) fail(tuttiInternalError, "\"{}\" is not a number", text);
  return negative ? -value : value;
}

std::string_view take_word(std::string_view& text, std::string_view separators) {
  text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
  const std::string_view word = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(word.size());
  return word;
}

Instruction decode(std::string_view text, std::uint64_t low, std::uint64_t high, const Labels& labels) {
  Instruction instruction = Decoder(low, labels).decode(text);
  instruction.stall = std::max<std::uint64_t>(high >> 41 & 15, 1);
  instruction.write_scoreboard = high >> 46 & 7;
  instruction.read_scoreboard = high >> 49 & 7;
  instruction.awaited_scoreboards = high >> 52 & 63;
  return instruction;
}

}  // namespace tutti::gpu_model
