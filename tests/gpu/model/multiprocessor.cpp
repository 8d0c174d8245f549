#include "tests/gpu/model/multiprocessor.hpp"

#include <map>

#include "tutti/detail/core/error.hpp"

namespace tutti::gpu_model {
namespace {

constexpr std::byte kPoison{0xa5};
constexpr Cycle kSkippedCycles = 2;  // for which an instruction that no lane executes holds its scoreboards

int warps_in(int threads) { return (threads + kLanes - 1) / kLanes; }

}  // namespace

Multiprocessor::Multiprocessor(const Program& program, GlobalMemory& memory, const standin::Launch& launch,
                               int block, Cycle start, std::uint64_t timer_origin)
    : gpu_(launch.device),
      last_exit_(start),
      last_traced_(start),
      block_{.program = &program,
             .port = &port_,
             .index = block,
             .blocks = launch.blocks,
             .threads = launch.threads,
             .timer_origin = timer_origin,
             .constant_banks = program.constant_banks,
             .shared = std::vector(program.shared_bytes, kPoison),
             .stacks = std::vector(program.stack_bytes * launch.threads, kPoison)},
      barriers_(warps_in(launch.threads)),
      port_(memory, launch.device) {
  std::vector<std::byte>& parameters = block_.constant_banks[0];
  parameters.resize(program.parameter_offset);
  parameters.insert(parameters.end(), launch.arguments.begin(), launch.arguments.end());
  for (int index = 0; index < warps_in(launch.threads); ++index) {
    const int missing_lanes = std::max((index + 1) * kLanes - launch.threads, 0);
    warps_.emplace_back(index, kAllLanes >> missing_lanes, program.registers).ready = start;
  }
  choose_all_warps();
}

void Multiprocessor::run_until(Cycle end) {
  for (;;) {
    Scheduler& earliest = *std::ranges::min_element(schedulers_, {}, &Scheduler::next_issue);
    if (earliest.next_issue >= end) return;
    Warp& warp = warps_[earliest.next_warp];
    const int pc = warp.pc();
    try {
      issue(earliest);
    } catch (const std::exception& error) {
      fail(tuttiInternalError, "rank {}, block {}, warp {}, at {:#06x} {}: {}", gpu_, block_.index,
           warp.index, pc * kInstructionBytes, block_.program->code[pc].text, error.what());
    }
  }
}

void Multiprocessor::issue(Scheduler& scheduler) {
  const Cycle now = scheduler.next_issue;
  Warp& warp = warps_[scheduler.next_warp];
  const Instruction& instruction = block_.program->code[warp.pc()];
  scheduler.issue_free = now + 1;
  scheduler.pipe_free[static_cast<int>(instruction.pipe)] = now + instruction.pipe_cycles;

  Execution execution(instruction, warp, block_, now);
  if (warp.index == traced_warp_) print_trace(warp, execution);
  warp.ready = now + instruction.stall;
  warp.advance();
  if (execution.lanes == 0)
    execution.written = execution.operands_read = now + kSkippedCycles;
  else
    instruction.execute(execution);
  Cycle& written = warp.scoreboards[instruction.write_scoreboard];
  written = std::max(written, execution.written);
  Cycle& read = warp.scoreboards[instruction.read_scoreboard];
  read = std::max(read, execution.operands_read);

  if (warp.status() == Warp::Status::running) {
    update_candidate(warp);
    choose_warp(warp.index % kSchedulers);
    return;
  }
  if (warp.status() == Warp::Status::exited) {
    ++exited_warps_;
    last_exit_ = std::max(last_exit_, warp.ready);
  }
  barriers_.account_for(warp);
  choose_all_warps();
}

void Multiprocessor::update_candidate(Warp& warp) {
  Candidate& candidate = candidates_[warp.index];
  candidate = {};
  if (warp.status() != Warp::Status::running) return;
  const Instruction& next = block_.program->code.at(warp.pc());
  for (unsigned awaited = next.awaited_scoreboards; awaited != 0; awaited &= awaited - 1)
    warp.ready = std::max(warp.ready, warp.scoreboards[std::countr_zero(awaited)]);
  candidate = {warp.ready, next.pipe};
}

// The warp that can issue soonest wins, and among equals the one with the lowest index.
void Multiprocessor::choose_warp(int scheduler_number) {
  Scheduler& scheduler = schedulers_[scheduler_number];
  Cycle soonest = kNever;
  int chosen = 0;
  for (int index = scheduler_number; index < warps_in(block_.threads); index += kSchedulers) {
    const Candidate& candidate = candidates_[index];
    const Cycle time = std::max(
        {candidate.ready, scheduler.issue_free, scheduler.pipe_free[static_cast<int>(candidate.pipe)]});
    chosen = time < soonest ? index : chosen;
    soonest = std::min(soonest, time);
  }
  scheduler.next_issue = soonest;
  scheduler.next_warp = chosen;
}

void Multiprocessor::choose_all_warps() {
  for (Warp& warp : warps_)
    if (warp.status() != Warp::Status::running || candidates_[warp.index].ready != warp.ready)
      update_candidate(warp);
  for (int number = 0; number < kSchedulers; ++number) choose_warp(number);
}

void Multiprocessor::print_trace(const Warp& warp, const Execution& execution) {
  fmt::print("{:8} {:+6} {:05x} {:08x} {}\n", execution.now, execution.now - last_traced_,
             warp.pc() * kInstructionBytes, warp.active(), execution.instruction.text);
  last_traced_ = execution.now;
}

std::string Multiprocessor::describe() const {
  std::map<std::string, std::string> warps_at;
  for (const Warp& warp : warps_) {
    if (warp.status() == Warp::Status::exited) continue;
    const std::string place = warp.status() == Warp::Status::running
                                  ? "running"
                                  : fmt::format("at barrier {}", warp.arrival.barrier);
    warps_at[place] += fmt::format(" {}@{:05x}", warp.index, warp.pc() * kInstructionBytes);
  }
  std::string text = fmt::format("rank {}, block {}", gpu_, block_.index);
  for (const auto& [place, list] : warps_at) text += fmt::format("; warps {}:{}", place, list);
  return text;
}

}  // namespace tutti::gpu_model
