// A kernel's machine code and metadata, read from the output of `nvdisasm -hex`.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/gpu/model/instruction.hpp"

namespace tutti::gpu_model {

struct Program {
  std::vector<Instruction> code;
  std::map<std::uint32_t, std::unique_ptr<Lanes>> immediates;  // what operands point to
  std::vector<std::vector<std::byte>> constant_banks{10};
  int registers = kFirstGeneralRegister;  // the size of a warp's table
  int max_threads = 0;
  std::size_t parameter_offset = 0;  // in constant bank 0
  std::size_t parameter_bytes = 0;
  std::size_t shared_bytes = 0;  // with the part that the system reserves
  std::size_t stack_bytes = 0;
};

// Throws a list of the opcodes, modifiers and operands that the model does not know, if there are any.
Program read_program(const std::string& path);

}  // namespace tutti::gpu_model
