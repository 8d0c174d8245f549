// Changes that make a program wrong in a way that a library can notice. These are left out:
// - any change to a collective of one rank, and a new peer for a receive from any rank, as both may be valid;
// - an even collective in place of its uneven form, which may be the same call;
// - a call that leaves or joins a queue in which two of the calls from there on are alike. A peer cannot tell
//   one of those from the other, so it would rightly take the wrong one's data.
#include <fmt/core.h>

#include <utility>

#include "tests/random/generator.hpp"

namespace tutti::random_programs {
namespace {

enum class Change : std::uint8_t {
  count,
  entry,
  type,
  op,
  root,
  collective,
  peer,
  tag,
  path,
  leave_out,
  add
};

void change_count(std::size_t& count, Dice& dice) {
  count = count == 0 ? 1 : dice.one_of<std::size_t>({0, count - 1, count + 1, count / 2, count * 2});
}

void change_entry(Call& call, Dice& dice) {
  std::vector<std::size_t>* counts = &call.counts;
  if (call.kind == Kind::all_to_all_v) counts = dice.one_of({&call.send_counts, &call.recv_counts});
  if (!counts->empty()) change_count((*counts)[dice.below(call.ranks)], dice);
}

void change_type(Call& call, Dice& dice) {
  const std::size_t size = call.format().size;
  call.type = static_cast<tuttiDataType_t>(dice.below(tuttiNumTypes));
  if (call.format().size != size) call.input = call.output = kNone;
}

void change_collective(Call& call, Dice& dice) {
  const Kind old = call.kind;
  const auto kind = static_cast<Kind>(dice.below(static_cast<int>(Kind::all_gather_v)));
  if (kind == old || (old == Kind::all_gather_v && kind == Kind::all_gather) ||
      (old == Kind::reduce_scatter_v && kind == Kind::reduce_scatter) ||
      (old == Kind::all_to_all_v && kind == Kind::all_to_all))
    return;
  Call other{call.operation, call.comm, call.rank, call.ranks};
  if (kind != Kind::barrier) {
    other.on_gpu = call.on_gpu;
    other.kind = kind;
    other.type = call.type;
    other.op = reduces(kind) ? call.op : tuttiSum;
    other.peer = has_root(kind) ? call.peer : 0;
    other.count = call.counts.empty() ? call.count : call.counts[call.rank];
  }
  call = other;
}

bool is_empty(const Call& call) {
  return call.kind != Kind::barrier && call.input_range().bytes + call.output_range().bytes == 0;
}

// Changes nothing if the call has no such argument, or draws the same value again.
void change_argument(Call& call, Change change, bool has_gpus, Dice& dice) {
  using enum Change;
  const bool transfers = is_transfer(call.kind);
  if (change == collective && !transfers) return change_collective(call, dice);
  if (call.kind == Kind::barrier) return;
  if (change == count && (transfers || call.kind < Kind::all_gather_v)) change_count(call.count, dice);
  if (change == entry) change_entry(call, dice);
  if (change == type) change_type(call, dice);
  if (change == op && reduces(call.kind)) call.op = dice.one_of({tuttiSum, tuttiProd, tuttiMax, tuttiAvg});
  if (change == root && has_root(call.kind)) call.peer = dice.below(call.ranks);
  if (change == peer && transfers && !call.is_from_any_rank()) call.peer = dice.below(call.ranks);
  if (change == tag && call.tag != kNone) call.tag = dice.below(4);
  if (change == path && has_gpus && call.tag == kNone && !is_empty(call))
    std::tie(call.on_gpu, call.input, call.output) = std::tuple(!call.on_gpu, kNone, kNone);
}

bool are_same(const Call& one, const Call& other) {
  return one.signature() == other.signature() && one.on_gpu == other.on_gpu &&
         one.send_counts == other.send_counts && one.recv_counts == other.recv_counts;
}

// The GPU path and the host path match their calls apart, and an empty transfer has no buffer to choose by.
bool takes_same_queue(const Call& one, const Call& other, bool has_gpus) {
  return one.queue() == other.queue() && one.on_gpu == other.on_gpu &&
         !(has_gpus && is_transfer(one.kind) && is_empty(one) != is_empty(other));
}

bool are_all_different(const std::vector<Call>& calls, const Call& in_queue_of) {
  for (auto one = calls.begin(); one != calls.end(); ++one) {
    const auto is_alike = [&](const Call& other) {
      return one->queue() == other.queue() && one->signature() == other.signature();
    };
    if (one->queue() == in_queue_of.queue() && std::any_of(calls.begin(), one, is_alike)) return false;
  }
  return true;
}

bool receives_from_any_rank(const Program& program) {
  return std::ranges::any_of(program.calls(), &Call::is_from_any_rank);
}

// Whether docs/troubleshooting.md promises an error for any deadlock of this program.
bool deadlocks_are_errors(const Program& program) {
  if (program.gpus > 0 || program.threads() > 1 || !program.blocking[0] || receives_from_any_rank(program))
    return false;
  return program.comms.size() == 1 && std::ranges::all_of(program.steps, [](const auto& threads) {
           return std::ranges::count(threads[0], Step::Form::background, &Step::form) == 0;
         });
}

bool issues_out_of_order(const std::vector<Step>& steps) {
  int latest = 0;
  for (const Step& step : steps) {
    const auto [first, last] = std::ranges::minmax(step.calls, {}, &Call::operation);
    if (first.operation < std::exchange(latest, last.operation)) return true;
  }
  return false;
}

// Ranks that stop at an error can leave a deadlock on a communicator that has not failed, which is reported
// as lateness. A receive from any rank waits while any peer is there, and a destroy for calls that were
// issued ahead of their turn. With one communicator, that takes a refused call, as a rank's transfer to
// itself may be.
bool stopping_may_deadlock(const Program& program, const Call& call) {
  if (program.comms.size() == 1 && call.kind < Kind::all_to_all_v) return false;
  return receives_from_any_rank(program) || std::ranges::any_of(program.steps, [](const auto& threads) {
           return std::ranges::any_of(threads, issues_out_of_order);
         });
}

// A thread's calls from a random one on. A change in the last call is the hardest to notice.
std::vector<std::pair<Step*, int>> draw_last_calls(std::vector<Step>& steps, Dice& dice) {
  std::vector<std::pair<Step*, int>> places;
  for (Step& step : steps) {
    for (int index = 0; index < std::ssize(step.calls); ++index) places.emplace_back(&step, index);
  }
  if (places.empty()) return {};
  return {dice.percent(50) ? places.end() - 1 : places.begin() + dice.below(places.size()), places.end()};
}

bool try_change(Program& program, Change change, Dice& dice) {
  const int rank = dice.below(program.ranks);
  const auto places = draw_last_calls(program.steps[rank][dice.below(program.threads())], dice);
  if (places.empty()) return false;
  std::vector<Call>& calls = places[0].first->calls;
  const auto position = calls.begin() + places[0].second;
  const Call old = *position;  // NOLINT(performance-unnecessary-copy-initialization): `calls` changes below
  if (old.ranks == 1 && !is_transfer(old.kind)) return false;

  std::vector<Call> rest;
  rest.reserve(places.size() + 1);
  for (const auto& [step, index] : places) rest.push_back(step->calls[index]);
  Call changed = old;
  if (change != Change::leave_out) {
    const Change argument = change == Change::add ? dice.one_of({Change::count, Change::collective}) : change;
    change_argument(changed, argument, program.gpus > 0, dice);
    if (are_same(changed, old)) return false;
    if (change != Change::path) rest.push_back(changed);
  }
  const bool shifts = change >= Change::leave_out || !takes_same_queue(changed, old, program.gpus > 0);
  if (shifts && !(are_all_different(rest, old) && are_all_different(rest, changed))) return false;
  program.needs_timeout = (shifts && !deadlocks_are_errors(program)) || stopping_may_deadlock(program, old);

  if (change == Change::leave_out) {
    program.change = fmt::format("rank {} leaves out {}", rank, describe(old));
    calls.erase(position);
  } else if (change == Change::add) {
    std::tie(changed.operation, changed.input, changed.output) = std::tuple(0, kNone, kNone);
    program.change = fmt::format("rank {} adds {}", rank, describe(changed));
    provide_buffers(program, *calls.insert(position + dice.below(2), changed), dice);
  } else {
    program.change =
        fmt::format("rank {} calls {}\n  in place of {}", rank, describe(changed), describe(old));
    provide_buffers(program, *position = changed, dice);
  }
  return true;
}

}  // namespace

void change_one_call(Program& program) {
  using enum Change;
  Dice dice(~program.seed);
  std::vector changes{count, count,      entry, entry, type, op,        root,
                      root,  collective, peer,  tag,   path, leave_out, add};
  dice.shuffle(changes);
  for (const Change change : changes) {
    for (int tries = 0; tries < 100; ++tries) {
      if (try_change(program, change, dice)) return;
    }
  }
  // A few programs have only collectives of one rank.
  const Call barrier{.ranks = program.ranks};
  program.steps[0][0].push_back({.calls = {barrier}, .then_waits = true});
  program.change = "rank 0 adds " + describe(barrier);
}

}  // namespace tutti::random_programs
