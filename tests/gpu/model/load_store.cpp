// Loads, stores, atomics and fences. Each access is checked for bounds and alignment.
#include <cstring>

#include "tests/gpu/model/execution.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {
namespace {

enum class Space : std::uint8_t { global, shared, local, constant };

constexpr std::size_t kReservedSharedBytes = 1024;

int access_bytes(const Execution& x) {
  if (x.has("128")) return 16;
  if (x.has("64")) return 8;
  if (x.has("U16") || x.has("S16")) return 2;
  return x.has("U8") || x.has("S8") ? 1 : 4;
}

Addresses wide_addresses(const Execution& x, const Operand& address) {
  const Lanes* base = &x.warp.registers[address.base];
  const std::uint64_t offset =
      (std::uint64_t{base[1][0]} << 32 | base[0][0]) + static_cast<std::int32_t>(address.value);
  const Lanes& low = x.warp.registers[address.index];
  const Lanes& high = x.warp.registers[address.wide ? address.index + 1 : kZeroRegister];
  return each_lane([&](int lane) { return (std::uint64_t{high[lane]} << 32 | low[lane]) + offset; });
}

Lanes offsets_of(const Execution& x, const Operand& address) {
  const std::uint32_t offset = x.warp.registers[address.base][0] + address.value;
  const int shift = std::countr_zero(address.scale);
  return each_lane(
      [&, &index = x.warp.registers[address.index]](int lane) { return (index[lane] << shift) + offset; });
}

// What the driver puts before the parameters in constant bank 0, as far as the model knows it.
std::uint32_t driver_constant(const Block& block, std::uint32_t offset) {
  switch (offset) {
    case 0x0:
      return block.threads;
    case 0xc:
      return block.blocks;
    case 0x24:
      return kLocalWindow;
    case 0x28:
      return block.program->stack_bytes;
    case 0x198:
      return block.program->parameter_offset;
    case 0x19c:
      return kConstantWindow;
    case 0x20:   // the low word of the local window
    case 0x208:  // the descriptor of global memory, which the model does not use
    case 0x20c:
      return 0;
    default:
      fail(tuttiInternalError, "the driver's constant c[0x0][{:#x}] is not modelled", offset);
  }
}

template <typename Element>
void gather(Execution& x, const Access& access, int words) {
  for (int word = 0; word < words; ++word) {
    Lanes& target = x.warp.registers[x.operand(0).index + word];
    for_each_lane(access.lanes, [&](int lane) {
      Element element;
      std::memcpy(&element, access.places[lane] + word * 4, sizeof element);
      target[lane] = element;  // NOLINT(bugprone-signed-char-misuse): a signed load extends the sign
    });
  }
}

void load_registers(Execution& x, const Access& access) {
  if (x.operand(0).index == kZeroRegister) return;
  if (access.bytes >= 4) return gather<std::uint32_t>(x, access, access.bytes / 4);
  if (access.bytes == 2)
    return x.has("S16") ? gather<std::int16_t>(x, access, 1) : gather<std::uint16_t>(x, access, 1);
  return x.has("S8") ? gather<std::int8_t>(x, access, 1) : gather<std::uint8_t>(x, access, 1);
}

// The memory of a space that belongs to the block, and the least offset in it that a kernel may use.
std::pair<std::span<std::byte>, std::size_t> memory_of(const Execution& x, Space space, int lane) {
  const Program& program = *x.block.program;
  if (space == Space::shared) return {x.block.shared, kReservedSharedBytes};
  if (space == Space::local)
    return {std::span(x.block.stacks)
                .subspan((x.warp.index * kLanes + lane) * program.stack_bytes, program.stack_bytes),
            0};
  const int bank = x.operand(1).bank;
  return {x.block.constant_banks.at(bank), bank == 0 ? program.parameter_offset : 0};
}

Access access_in_block(const Execution& x, Space space, const Lanes& offsets, Mask lanes) {
  Access access;
  access.lanes = lanes;
  access.bytes = access_bytes(x);
  for_each_lane(lanes, [&](int lane) {
    const auto [memory, least] = memory_of(x, space, lane);
    const std::size_t offset = offsets[lane];
    if ((offset & (access.bytes - 1)) != 0 || offset < least || offset + access.bytes > memory.size())
      fail(tuttiInternalError, "{} bytes at offset {:#x} are misaligned or out of bounds", access.bytes,
           offset);
    access.places[lane] = &memory[offset];
  });
  return access;
}

// Shared memory and the L1 cache serve one instruction a cycle.
Cycle next_turn(Execution& x) { return x.block.shared_end = std::max(x.block.shared_end, x.now) + 1; }

// Most loads from these spaces have one address for all lanes, and those are done once.
void load_from_block(Execution& x, Space space, const Lanes& offsets, Mask lanes) {
  const int leader = std::countr_zero(lanes);
  const bool broadcast =
      space != Space::local && lanes == x.lanes &&
      (lanes_where([&](int lane) { return offsets[lane] != offsets[leader]; }) & lanes) == 0;
  const Access access = access_in_block(x, space, offsets, broadcast ? 1U << leader : lanes);
  load_registers(x, access);
  for (int word = 0; broadcast && word * 4 < access.bytes; ++word)
    x.write_all(x.warp.registers[x.operand(0).index + word][leader], word);
}

void store_to_block(Execution& x, Space space, const Lanes& offsets, Mask lanes) {
  next_turn(x);
  access_in_block(x, space, offsets, lanes).write(&x.bits(1));
}

void load_constant(Execution& x) {
  x.written = x.now + kConstantCycles;
  const Operand& address = x.operand(1);
  const bool is_fixed = address.index == kZeroRegister && address.base == kZeroRegister;
  if (!is_fixed || address.bank != 0 || address.value >= x.block.program->parameter_offset)
    return load_from_block(x, Space::constant, offsets_of(x, address), x.lanes);
  for (int word = 0; word * 4 < access_bytes(x); ++word)
    x.write_all(driver_constant(x.block, address.value + word * 4), word);
}

template <Space kSpace>
void load_by_offset(Execution& x) {
  x.written = next_turn(x) + (kSpace == Space::shared ? kSharedCycles : kL1Cycles);
  load_from_block(x, kSpace, offsets_of(x, x.operand(1)), x.lanes);
}

template <Space kSpace>
void store_by_offset(Execution& x) {
  store_to_block(x, kSpace, offsets_of(x, x.operand(0)), x.lanes);
}

// Calls visit(space, offsets, lanes) for the generic addresses in each window. Returns the other lanes.
template <typename Visit>
Mask split_by_window(const Execution& x, const Addresses& addresses, Visit visit) {
  const Lanes windows =
      each_lane([&](int lane) { return static_cast<std::uint32_t>(addresses[lane] >> 32); });
  const Mask global = x.lanes & lanes_where([&](int lane) { return windows[lane] - kSharedWindow > 2; });
  if (global == x.lanes) return global;
  const Lanes offsets = each_lane([&](int lane) { return static_cast<std::uint32_t>(addresses[lane]); });
  for (const auto& [space, window] :
       {std::pair(Space::shared, kSharedWindow), std::pair(Space::local, kLocalWindow),
        std::pair(Space::constant, kConstantWindow)}) {
    const Mask lanes =
        x.lanes & lanes_where([&, wanted = window](int lane) { return windows[lane] == wanted; });
    if (lanes != 0) visit(space, offsets, lanes);
  }
  return global;
}

void load_from_global(Execution& x, const Addresses& addresses, Mask lanes) {
  Access access{lanes, access_bytes(x), {}};
  x.written = std::max(x.written, x.block.port->load(x.now, addresses, access, x.has("STRONG")));
  load_registers(x, access);
}

void store_to_global(Execution& x, const Addresses& addresses, Mask lanes) {
  Access access{lanes, access_bytes(x), {}};
  x.operands_read = x.block.port->store(x.now, addresses, access, &x.bits(1));
}

void load_global(Execution& x) { load_from_global(x, wide_addresses(x, x.operand(1)), x.lanes); }
void store_global(Execution& x) { store_to_global(x, wide_addresses(x, x.operand(0)), x.lanes); }

// A generic load of a parameter does not use the constant cache, but goes through L1 like a global one.
void load_generic(Execution& x) {
  const Addresses addresses = wide_addresses(x, x.operand(1));
  const Mask global = split_by_window(x, addresses, [&](Space space, const Lanes& offsets, Mask lanes) {
    x.written = next_turn(x) + kL1Cycles;
    if (space == Space::constant)
      x.written = std::max(x.written, x.block.port->load_parameter(x.now, offsets[std::countr_zero(lanes)]));
    load_from_block(x, space, offsets, lanes);
  });
  if (global != 0) load_from_global(x, addresses, global);
}

void store_generic(Execution& x) {
  const Addresses addresses = wide_addresses(x, x.operand(0));
  const Mask global = split_by_window(x, addresses, [&](Space space, const Lanes& offsets, Mask lanes) {
    if (space == Space::constant) fail(tuttiInternalError, "parameters are read-only");
    store_to_block(x, space, offsets, lanes);
  });
  if (global != 0) store_to_global(x, addresses, global);
}

// ATOMG returns the old values in a first operand, which REDG lacks.
void add_atomically(Execution& x) {
  const int address = x.instruction.operand_count - 2;
  Access access{x.lanes, 4, {}};
  x.written = x.block.port->atomic(x.now, wide_addresses(x, x.operand(address)), access);
  Lanes old{};
  for_each_lane(x.lanes, [&](int lane) {
    std::memcpy(&old[lane], access.places[lane], 4);
    const std::uint32_t sum = old[lane] + x.bits(address + 1)[lane];
    std::memcpy(access.places[lane], &sum, 4);
  });
  if (address > 0) x.write(old);
}

// A fence of any scope costs as much as one for the system.
void fence_memory(Execution& x) { x.warp.ready = x.block.port->fence(x.now); }
void invalidate_cache(Execution& x) { x.block.port->invalidate_l1(); }

constexpr std::string_view kWidths = "U8 S8 U16 S16 64 128 LU";
constexpr std::string_view kWidthsAndScopes = "E U8 S8 U16 S16 64 128 STRONG SYS GPU SM CONSTANT";

constexpr auto kLoadStoreOpcodes = std::to_array<Opcode>({
    {"ATOMG", add_atomically, "E ADD STRONG SYS GPU", Pipe::other, true},
    {"CCTL", invalidate_cache, "IVALL"},
    {"LD", load_generic, kWidthsAndScopes},
    {"LDC", load_constant, kWidths},
    {"LDG", load_global, kWidthsAndScopes},
    {"LDL", load_by_offset<Space::local>, kWidths},
    {"LDS", load_by_offset<Space::shared>, kWidths},
    {"MEMBAR", fence_memory, "ALL SC SYS GPU CTA"},
    {"REDG", add_atomically, "E ADD STRONG SYS GPU"},
    {"ST", store_generic, kWidthsAndScopes},
    {"STG", store_global, kWidthsAndScopes},
    {"STL", store_by_offset<Space::local>, kWidths},
    {"STS", store_by_offset<Space::shared>, kWidths},
});

}  // namespace

std::span<const Opcode> load_store_opcodes() { return kLoadStoreOpcodes; }

}  // namespace tutti::gpu_model
