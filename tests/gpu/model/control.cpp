// Branches, barriers, exchanges between lanes, and special registers.
#include "tests/gpu/model/execution.hpp"

namespace tutti::gpu_model {
namespace {

void do_nothing(Execution&) {}

// The lanes that pass the guard and the condition that a branch may have besides.
Mask taking_lanes(const Execution& x) { return x.lanes & x.test(x.instruction.predicates[0]); }

// BRA.DIV is taken if some lanes of its mask are not active, and BRA.CONV if all are.
void branch(Execution& x) {
  const Mask lanes = taking_lanes(x);
  if (lanes == 0) return;
  if (x.has("DIV") || x.has("CONV")) {
    const Mask members = x.instruction.operand_count > 1 ? x.integers(0)[0] : kAllLanes;
    if (((members & x.warp.alive() & ~x.warp.active()) != 0) != x.has("DIV")) return;
  }
  x.warp.ready += kBranchCycles;
  x.warp.jump(lanes, x.last_operand().value / kInstructionBytes);
}

void branch_to_register(Execution& x, std::uint32_t origin) {
  const Mask lanes = taking_lanes(x);
  if (lanes == 0) return;
  x.warp.ready += kBranchCycles;
  x.warp.jump_each(lanes, each_lane([&, &offsets = x.bits(0)](int lane) {
                     return (origin + offsets[lane]) / kInstructionBytes;
                   }));
}

// A return address counts from a label, and a jump table's entry from the next instruction and an offset.
void return_from_call(Execution& x) { branch_to_register(x, x.operand(1).value); }
void branch_by_table(Execution& x) {
  branch_to_register(x, x.warp.pc() * kInstructionBytes + x.operand(1).value);
}
void call_function(Execution& x) {
  return x.instruction.operand_count == 1 ? branch(x) : return_from_call(x);
}

void exit_thread(Execution& x) {
  if (taking_lanes(x) != 0) x.warp.exit(taking_lanes(x));
}

void yield_to_other_lanes(Execution& x) { x.warp.yield(); }

void sleep_nanoseconds(Execution& x) {
  x.warp.ready += cycles_in(x.bits(0)[x.first_lane()] / 1000.0);
  x.warp.yield();
}

// A convergence barrier is a register that holds the lanes which must meet at its BSYNC.
void start_convergence(Execution& x) { x.write_all(x.lanes); }
void await_convergence(Execution& x) { x.warp.wait_for_convergence(x.lanes, x.operand(0).index); }

void break_convergence(Execution& x) {
  const Mask leaving = taking_lanes(x);
  Lanes& members = x.warp.registers[x.operand(0).index];
  for_each_lane(members[x.first_lane()], [&](int lane) { members[lane] &= ~leaving; });
}

void move_convergence(Execution& x) {
  x.write(x.bits(1));
  if (!x.has("CLEAR")) return;
  Lanes& members = x.warp.registers[x.operand(1).index];
  members = choose(x.lanes, {}, members);
}

void synchronise_warp(Execution& x) {
  x.warp.wait_for_lanes(x.lanes, x.has("ALL") ? kAllLanes : x.integers(0)[x.first_lane()]);
}

// When the barrier's number and its count of threads are both variable, one register holds the two, and the
// count is in its high half.
void named_barrier(Execution& x) {
  const Operand& count = x.operand(1);
  Arrival arrival{.barrier = static_cast<int>(x.bits(0)[x.first_lane()] % 16),
                  .waits = !x.has("ARV"),
                  .needs_all_votes = x.has("AND"),
                  .votes = x.has("RED") ? x.lanes & x.test(x.last_operand()) : 0};
  if (count.kind == Operand::Kind::reg || count.kind == Operand::Kind::immediate) {
    const bool packed = count.kind == Operand::Kind::reg && x.operand(0).kind == Operand::Kind::reg;
    arrival.threads = x.bits(1)[x.first_lane()] >> (packed ? 16 : 0);
  }
  x.warp.wait_at_barrier(x.lanes, arrival);
}

void read_barrier_outcome(Execution& x) { x.set(x.operand(1), x.warp.barrier_outcome ? kAllLanes : 0); }

// The hardware may go on while a few results are outstanding, and the model waits for all.
void await_scoreboard(Execution& x) {
  x.warp.ready = std::max(x.warp.ready, x.warp.scoreboards.at(x.operand(0).value));
}

// The operands are the ballot, which may be absent, the outcome, and the vote.
template <bool kToUniform>
void vote(Execution& x) {
  const Mask ballot = x.lanes & x.test(x.last_operand());
  const bool outcome = x.has("ALL") ? ballot == x.lanes : ballot != 0;
  const bool has_ballot = x.operand(0).kind == Operand::Kind::reg;
  if (kToUniform) x.lanes = kAllLanes;
  if (has_ballot) x.write_all(ballot);
  x.set(x.operand(has_ballot ? 1 : 0), outcome ? kAllLanes : 0);
}

// Operand 3 holds the last lane to read from, and above it the bits of a lane's number that name its segment.
void shuffle(Execution& x) {
  x.written = x.now + kSharedCycles;
  Mask valid = 0;
  x.write_each([&](int lane) {
    const int given = x.bits(2)[lane] % kLanes;
    const int segment = (x.bits(3)[lane] >> 8) % kLanes;
    const int bound = (lane & segment) | (static_cast<int>(x.bits(3)[lane] % kLanes) & ~segment);
    int source = (lane & segment) | (given & ~segment);
    if (x.has("UP")) source = lane - given;
    if (x.has("DOWN")) source = lane + given;
    if (x.has("BFLY")) source = lane ^ given;
    if (x.has("UP") ? source < bound : source > bound) return x.bits(1)[lane];
    valid |= 1U << lane;
    return x.bits(1)[source];
  });
  x.set(x.instruction.predicates[0], valid);
}

PerLane<std::uint64_t> special_register(const Execution& x) {
  constexpr std::uint64_t kTimerAtLaunch = std::uint64_t{1} << 60;
  return each_lane([&](int lane) -> std::uint64_t {
    switch (static_cast<SpecialRegister>(x.operand(1).value)) {
      case SpecialRegister::thread:
        return x.warp.index * kLanes + lane;
      case SpecialRegister::block:
        return x.block.index;
      case SpecialRegister::lane:
        return lane;
      case SpecialRegister::lower_lanes:
        return kLaneBits[lane] - 1;
      case SpecialRegister::shared_window:
        return kSharedWindow;
      case SpecialRegister::clock:
        return x.now;
      case SpecialRegister::global_timer:
        return kTimerAtLaunch + static_cast<std::uint64_t>(x.now * 1000 / kCyclesPerMicrosecond);
      case SpecialRegister::zero:
        break;
    }
    return 0;
  });
}

void read_special(Execution& x) {
  x.written = x.now + kSlowResultCycles;
  x.write_each([values = special_register(x)](int lane) { return values[lane]; });
}

void read_special_to_uniform(Execution& x) {
  x.lanes = kAllLanes;
  read_special(x);
}

void read_special_pair(Execution& x) {
  return x.has("32") ? read_special(x) : x.write_pair(special_register(x));
}

constexpr auto kControlOpcodes = std::to_array<Opcode>({
    {"B2R", read_barrier_outcome, "RESULT"},
    {"BAR", named_barrier, "SYNC ARV RED AND OR DEFER_BLOCKING"},
    {"BMOV", move_convergence, "32 CLEAR"},
    {"BRA", branch, "DIV CONV", Pipe::other, true},
    {"BREAK", break_convergence, "", Pipe::other, true},
    {"BRX", branch_by_table, "", Pipe::other, true},
    {"BRXU", branch_by_table, "", Pipe::other, true},
    {"BSSY", start_convergence},
    {"BSYNC", await_convergence},
    {"CALL", call_function, "REL NOINC", Pipe::other, true},
    {"CGAERRBAR", do_nothing},
    {"CS2R", read_special_pair, "32"},
    {"DEPBAR", await_scoreboard, "LE"},
    {"ENDCOLLECTIVE", do_nothing},
    {"ERRBAR", do_nothing},
    {"EXIT", exit_thread, "", Pipe::other, true},
    {"NANOSLEEP", sleep_nanoseconds},
    {"NOP", do_nothing},
    {"RET", return_from_call, "REL NODEC", Pipe::other, true},
    {"S2R", read_special},
    {"S2UR", read_special_to_uniform},
    {"SHFL", shuffle, "IDX UP DOWN BFLY", Pipe::other, true},
    {"VOTE", vote<false>, "ALL ANY", Pipe::alu},
    {"VOTEU", vote<true>, "ALL ANY", Pipe::alu},
    {"WARPSYNC", synchronise_warp, "ALL COLLECTIVE"},
    {"YIELD", yield_to_other_lanes},
});

}  // namespace

std::span<const Opcode> control_opcodes() { return kControlOpcodes; }

}  // namespace tutti::gpu_model
