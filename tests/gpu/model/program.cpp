#include "tests/gpu/model/program.hpp"

#include <fstream>
#include <optional>
#include <sstream>

#include "tests/gpu/model/decode.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {
namespace {

using Lines = std::vector<std::string_view>;

// The lines of a disassembly, by the section or the attribute that they follow.
struct Listing {
  std::map<std::string_view, Lines> sections;
  std::map<std::string_view, Lines> attributes;
};

Listing split_listing(std::string_view text) {
  Listing listing;
  Lines* current = &listing.sections[""];
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    std::string_view rest = line;
    if (line.starts_with("\t.section\t")) {
      take_word(rest, "\t");
      current = &listing.sections[take_word(rest, "\t,")];
    } else if (line.starts_with("\t//----- nvinfo")) {
      current = &listing.attributes[line.substr(line.rfind(' ') + 1)];
    } else if (!line.empty()) {
      current->push_back(line);
    }
  }
  return listing;
}

// Assembles the data directives among the lines. An expression, such as a symbol's index, counts as 0.
std::vector<std::byte> data_in(const Lines& lines) {
  static const std::map<std::string_view, int> widths = {
      {".byte", 1}, {".short", 2}, {".word", 4}, {".dword", 8}};
  std::vector<std::byte> data;
  for (std::string_view line : lines) {
    std::string_view directive = take_word(line, " \t");
    if (directive.starts_with("/*")) directive = take_word(line, " \t");
    if (directive == ".zero") data.resize(data.size() + number_in(take_word(line, " \t")));
    const auto width = widths.find(directive);
    if (width == widths.end()) continue;
    for (std::string_view item; !(item = take_word(line, "\t,")).empty();) {
      item = take_word(item, " ");
      const std::uint64_t value = item.starts_with("0x") ? number_in(item) : 0;
      for (int i = 0; i < width->second; ++i) data.push_back(static_cast<std::byte>(value >> 8 * i));
    }
  }
  return data;
}

// An attribute's value starts after a header of four bytes.
std::size_t attribute_field(const Listing& listing, std::string_view name, std::size_t offset, int bytes) {
  const auto found = listing.attributes.find(name);
  if (found == listing.attributes.end()) fail(tuttiInvalidArgument, "the disassembly has no {}", name);
  const std::vector<std::byte> data = data_in(found->second);
  std::size_t value = 0;
  for (int i = 0; i < bytes; ++i) value |= std::to_integer<std::size_t>(data.at(4 + offset + i)) << 8 * i;
  return value;
}

// Each half of an instruction's encoding is in a comment at the end of a line.
std::optional<std::uint64_t> encoding_in(std::string_view line) {
  const std::size_t start = line.rfind("/* 0x");
  if (start == std::string_view::npos) return std::nullopt;
  return number_in(line.substr(start + 3, 18));
}

Labels labels_in(const Lines& lines) {
  Labels labels;
  std::uint32_t address = 0;
  for (const std::string_view line : lines) {
    if (line.ends_with(':')) labels[line.substr(0, line.size() - 1)] = address;
    if (line.ends_with("*/")) address += kInstructionBytes / 2;
  }
  return labels;
}

void add_instruction(Program& program, Instruction instruction) {
  for (Operand& operand : instruction.operands) {
    program.registers = std::max(program.registers, operand.index + 4);
    if (operand.kind != Operand::Kind::immediate) continue;
    std::unique_ptr<Lanes>& lanes = program.immediates[operand.value];
    if (!lanes) (lanes = std::make_unique<Lanes>())->fill(operand.value);
    operand.broadcast = lanes.get();
  }
  program.code.push_back(std::move(instruction));
}

void read_code(Program& program, const Lines& lines) {
  if (!program.code.empty()) fail(tuttiInvalidArgument, "the disassembly has more than one kernel");
  const Labels labels = labels_in(lines);
  std::map<std::string, std::string_view> unknown;  // each complaint, and an example
  program.code.reserve(lines.size() / 2);
  for (std::size_t at = 0; at < lines.size(); ++at) {
    const std::optional<std::uint64_t> low = encoding_in(lines[at]);
    if (!low) continue;
    std::string_view text = lines[at].substr(0, lines[at].find(';'));
    text.remove_prefix(text.find_first_not_of(' ', text.find("*/") + 2));
    const std::optional<std::uint64_t> high = encoding_in(lines.at(++at));
    if (!high) fail(tuttiInvalidArgument, "the disassembly has only half of the encoding of {}", text);
    try {
      add_instruction(program, decode(text, *low, *high, labels));
    } catch (const std::exception& error) {
      unknown.emplace(error.what(), text);
    }
  }
  std::string list;
  for (const auto& [complaint, example] : unknown)
    list += fmt::format("\n  {}, as in {}", complaint, example);
  if (!list.empty())
    fail(tuttiInternalError, "the kernel has code that tests/gpu/model/ must learn:{}", list);
}

}  // namespace

Program read_program(const std::string& path) {
  const std::ifstream file(path);
  if (!file) fail(tuttiInvalidArgument, "cannot read {}", path);
  const std::string text = (std::ostringstream() << file.rdbuf()).str();
  const Listing listing = split_listing(text);

  Program program;
  for (const auto& [name, lines] : listing.sections) {
    constexpr std::string_view kBank = ".nv.constant";
    if (name.starts_with(".text.")) read_code(program, lines);
    if (name.starts_with(".nv.shared.")) program.shared_bytes += data_in(lines).size();
    if (name.starts_with(kBank))
      program.constant_banks.at(number_in(name.substr(kBank.size(), 1))) = data_in(lines);
  }
  if (program.code.empty()) fail(tuttiInvalidArgument, "{} is not the output of nvdisasm -hex", path);
  program.max_threads = attribute_field(listing, "EIATTR_MAX_THREADS", 0, 4);
  program.parameter_offset = attribute_field(listing, "EIATTR_PARAM_CBANK", 4, 2);
  program.parameter_bytes = attribute_field(listing, "EIATTR_PARAM_CBANK", 6, 2);
  program.stack_bytes = attribute_field(listing, "EIATTR_MIN_STACK_SIZE", 4, 4);
  return program;
}

}  // namespace tutti::gpu_model
