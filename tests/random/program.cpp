#include "tests/random/program.hpp"

#include <fmt/ranges.h>

#include <numeric>

namespace tutti::random_programs {
namespace {

// The sizes of a call's input and output, in bytes.
std::pair<std::size_t, std::size_t> sizes_of(const Call& call) {
  const std::size_t one = call.count * call.format().size;
  const std::size_t all = one * call.ranks;
  const std::size_t if_root = call.rank == call.peer ? 1 : 0;
  const auto total = [&](const auto& counts) { return bytes_before(call, counts, call.ranks); };
  const auto own = [&] { return call.counts[call.rank] * call.format().size; };
  // clang-format off
  switch (call.kind) {
    case Kind::broadcast:        return {if_root * one, one};
    case Kind::scatter:          return {if_root * all, one};
    case Kind::gather:           return {one, if_root * all};
    case Kind::reduce:           return {one, if_root * one};
    case Kind::all_gather:       return {one, all};
    case Kind::all_reduce:       return {one, one};
    case Kind::reduce_scatter:   return {all, one};
    case Kind::all_to_all:       return {all, all};
    case Kind::all_gather_v:     return {own(), total(call.counts)};
    case Kind::reduce_scatter_v: return {total(call.counts), own()};
    case Kind::all_to_all_v:     return {total(call.send_counts), total(call.recv_counts)};
    case Kind::send:             return {one, 0};
    case Kind::recv:             return {0, one};
    default:                     return {0, 0};
  }
  // clang-format on
}

// In place, the smaller buffer is the rank's own block of the larger one.
Range range_within(const Call& call, std::size_t bytes, std::size_t other_bytes) {
  if (call.input != call.output || bytes >= other_bytes) return {0, bytes};
  return {call.counts.empty() ? call.rank * bytes : bytes_before(call, call.counts, call.rank), bytes};
}

const char* name_of(tuttiRedOp_t op) {
  constexpr std::array kNames{"sum", "prod", "max", "min", "avg", "and", "or", "xor"};
  return kNames.at(op < tuttiNumOps ? op : op - tuttiBitAnd + tuttiNumOps);
}

std::string describe(const Program& program, int buffer) {
  constexpr std::array kNames{"malloc", "tuttiMemAlloc", "registered", "device", "GPU tuttiMemAlloc",
                              "pinned", "managed"};
  if (buffer == kNone) return "NULL";
  return fmt::format("b{} ({})", buffer, kNames.at(static_cast<std::size_t>(program.buffers[buffer].memory)));
}

std::string describe(const Program& program, const Step& step) {
  std::string text;
  if (step.late_microseconds > 0) text += fmt::format("  sleep {} us\n", step.late_microseconds);
  if (step.form == Step::Form::group) text += "  group:\n";
  if (step.form == Step::Form::background) text += fmt::format("  background after {} s:\n", step.seconds);
  for (const Call& call : step.calls) {
    text += (step.form == Step::Form::call ? "  " : "    ") + describe(call);
    if (call.kind != Kind::barrier)
      text += fmt::format("; {} -> {}", describe(program, call.input), describe(program, call.output));
    text += '\n';
  }
  return step.then_waits ? text + "  wait\n" : text;
}

}  // namespace

bool is_transfer(Kind kind) { return kind >= Kind::send; }
bool has_root(Kind kind) { return kind <= Kind::reduce; }
bool reduces(Kind kind) {
  return kind == Kind::reduce || kind == Kind::all_reduce || kind == Kind::reduce_scatter ||
         kind == Kind::reduce_scatter_v;
}

std::size_t bytes_before(const Call& call, const std::vector<std::size_t>& counts, int blocks) {
  return std::reduce(counts.begin(), counts.begin() + blocks) * call.format().size;
}

Range Call::input_range() const {
  const auto [in, out] = sizes_of(*this);
  return range_within(*this, in, out);
}

Range Call::output_range() const {
  const auto [in, out] = sizes_of(*this);
  return range_within(*this, out, in);
}

std::vector<const Call*> Program::calls() const {
  std::vector<const Call*> all;
  for (const std::vector<std::vector<Step>>& of_rank : steps) {
    for (const std::vector<Step>& of_thread : of_rank) {
      for (const Step& step : of_thread) {
        for (const Call& call : step.calls) all.push_back(&call);
      }
    }
  }
  return all;
}

bool Program::outlasts_return(const Step& step, int thread) const {
  return step.form == Step::Form::background || !blocking[thread] ||
         std::ranges::any_of(step.calls, &Call::on_gpu);
}

std::string describe(const Call& call) {
  constexpr std::array kNames{"broadcast",        "scatter",        "gather",     "reduce",  "all_gather",
                              "all_reduce",       "reduce_scatter", "all_to_all", "barrier", "all_gather_v",
                              "reduce_scatter_v", "all_to_all_v",   "send",       "recv"};
  std::string text = fmt::format("[{}] {} as rank {} of comm {}", call.operation,
                                 kNames.at(static_cast<std::size_t>(call.kind)), call.rank, call.comm);
  if (call.kind == Kind::barrier) return text;
  std::string counts = call.counts.empty() ? fmt::to_string(call.count) : fmt::to_string(call.counts);
  if (call.kind == Kind::all_to_all_v)
    counts = fmt::format("sends {}, receives {}", call.send_counts, call.recv_counts);
  text += fmt::format(", {} {}", counts, call.format().name);
  if (reduces(call.kind)) text += fmt::format(", {}", name_of(call.op));
  if (has_root(call.kind)) text += fmt::format(", root {}", call.peer);
  if (is_transfer(call.kind))
    text += call.is_from_any_rank() ? ", any peer" : fmt::format(", peer {}", call.peer);
  if (call.tag != kNone) text += fmt::format(", tag {}", call.tag);
  return call.on_gpu ? text + ", on the GPU" : text;
}

std::string describe(const Program& program) {
  std::string text = fmt::format("{} ranks as {} on hosts {}, with {} GPUs{}\n", program.ranks,
                                 program.processes ? "processes" : "threads", program.hosts, program.gpus,
                                 program.needs_timeout ? " and a timeout" : "");
  if (!program.change.empty()) text += program.change + '\n';
  for (int index = 0; const Comm& comm : program.comms) {
    text += fmt::format("comm {}: ranks {}, algorithm {}, thread {}{}{}\n", index++, comm.members,
                        comm.algorithm, comm.thread, program.blocking[comm.thread] ? "" : ", not blocking",
                        comm.parent == kNone ? "" : fmt::format(", split from comm {}", comm.parent));
  }
  for (int thread = 0; thread < program.threads(); ++thread) {
    for (int rank = 0; rank < program.ranks; ++rank) {
      text += fmt::format("rank {}, thread {}:\n", rank, thread);
      for (const Step& step : program.steps[rank][thread]) text += describe(program, step);
    }
  }
  return text;
}

}  // namespace tutti::random_programs
