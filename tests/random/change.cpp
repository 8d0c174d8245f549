// Changes that make a program wrong in a way that a library can notice. These are left out:
// - any change to a collective of one rank, and a change of peer in a receive from any rank, which may be
// valid;
// - an even collective in place of its uneven form, which may be the same call;
// - a call that leaves or joins a queue in which two of the calls from there on are alike. A peer cannot tell
//   one of those from the other, so it would rightly take the wrong one's data.
#include <fmt/core.h>

#include "tests/random/generator.hpp"

namespace tutti::random_programs {
namespace {

struct Place {
  int rank;
  int thread;
  std::size_t step;
  std::size_t call;
};

std::vector<Place> places_of_calls(const Program& program, int rank, int thread) {
  std::vector<Place> places;
  const std::vector<Step>& steps = program.steps[rank][thread];
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (std::size_t call = 0; call < steps[step].calls.size(); ++call)
      places.push_back({rank, thread, step, call});
  }
  return places;
}

Step& step_at(Program& program, const Place& place) {
  return program.steps[place.rank][place.thread][place.step];
}

void change_count(std::size_t& count, Dice& dice) {
  count = dice.one_of<std::size_t>({0, count + 1, count / 2, count * 2, count == 0 ? 1 : count - 1});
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

// It may happen to change nothing.
void change_argument(Call& call, Dice& dice) {
  const int argument = dice.below(6);
  if (argument == 0 && !is_transfer(call.kind)) return change_collective(call, dice);
  if (call.kind == Kind::barrier) return;
  if (argument == 0 && call.tag != kNone) call.tag = dice.below(4);
  if (argument == 1) {
    const std::size_t size = call.format().size;
    call.type = static_cast<tuttiDataType_t>(dice.below(tuttiNumTypes));
    if (call.format().size != size) call.input = call.output = kNone;
  }
  if (argument == 2 && reduces(call.kind)) call.op = dice.one_of({tuttiSum, tuttiProd, tuttiMax, tuttiAvg});
  if (argument == 3 && (has_root(call.kind) || is_transfer(call.kind)) && !call.is_from_any_rank())
    call.peer = dice.below(call.ranks);
  if (argument < 4) return;
  std::vector<std::size_t>* counts = &call.counts;
  if (call.kind == Kind::all_to_all_v) counts = dice.one_of({&call.send_counts, &call.recv_counts});
  change_count(counts->empty() ? call.count : (*counts)[dice.below(call.ranks)], dice);
}

bool are_same(const Call& one, const Call& other) {
  return one.signature() == other.signature() && one.send_counts == other.send_counts &&
         one.recv_counts == other.recv_counts;
}

// The GPU path and the host path match their calls apart, and an empty call has no buffer to choose one by.
bool takes_same_queue(const Program& program, const Call& one, const Call& other) {
  const auto path = [](const Call& call) {
    return std::pair(call.on_gpu,
                     call.kind != Kind::barrier && call.input_range().bytes + call.output_range().bytes == 0);
  };
  return one.queue() == other.queue() && (program.gpus == 0 || path(one) == path(other));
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

// Whether docs/troubleshooting.md promises an error for any deadlock of this program.
bool deadlocks_are_errors(const Program& program) {
  if (program.gpus > 0 || program.threads() > 1 || !program.blocking[0]) return false;
  bool simple = program.comms.size() == 1;
  for (const std::vector<std::vector<Step>>& threads : program.steps) {
    bool destroy_waits = false;
    for (const Step& step : threads[0]) {
      if (std::ranges::any_of(step.calls, &Call::is_from_any_rank)) return false;
      simple &= step.form != Step::Form::background;
      destroy_waits = (destroy_waits || step.form == Step::Form::background) && !step.then_waits;
    }
    if (destroy_waits) return false;
  }
  return simple || program.processes;
}

bool try_change(Program& program, Dice& dice) {
  const int rank = dice.below(program.ranks);
  std::vector<Place> places = places_of_calls(program, rank, dice.below(program.threads()));
  if (places.empty()) return false;
  // A change in the last call is the hardest to notice.
  places.erase(places.begin(),
               places.end() - (dice.percent(30) ? 1 : dice.between(1, static_cast<int>(places.size()))));
  std::vector<Call>& calls = step_at(program, places[0]).calls;
  const auto position = calls.begin() + static_cast<std::ptrdiff_t>(places[0].call);
  const Call old = *position;
  if (old.ranks == 1 && !is_transfer(old.kind)) return false;

  const bool leaves_out = dice.percent(7);
  const bool adds = !leaves_out && dice.percent(10);
  Call changed = old;
  if (!leaves_out) change_argument(changed, dice);
  if (!leaves_out && are_same(changed, old)) return false;
  if (adds || leaves_out || !takes_same_queue(program, changed, old)) {
    std::vector<Call> rest;
    rest.reserve(places.size() + 1);
    for (const Place& place : places) rest.push_back(step_at(program, place).calls[place.call]);
    if (!leaves_out) rest.push_back(changed);
    if (!are_all_different(rest, old) || !are_all_different(rest, changed)) return false;
    program.needs_timeout = !deadlocks_are_errors(program);
  }

  if (leaves_out) {
    program.change = fmt::format("rank {} leaves out {}", rank, describe(old));
    calls.erase(position);
    return true;
  }
  if (adds) changed.operation = 0, changed.input = changed.output = kNone;
  provide_buffers(program, changed, dice);
  program.change = fmt::format("rank {} calls {}\n  {} {}", rank, describe(changed),
                               adds ? "beside" : "in place of", describe(old));
  if (adds) {
    calls.insert(position + dice.below(2), changed);
  } else {
    *position = changed;
  }
  return true;
}

}  // namespace

void change_one_call(Program& program) {
  Dice dice(~program.seed);
  for (int tries = 0; tries < 1000; ++tries) {
    if (try_change(program, dice)) return;
  }
  // A few programs have only collectives of one rank.
  const Call barrier{.ranks = program.ranks};
  program.steps[0][0].push_back({.calls = {barrier}, .then_waits = true});
  program.change = "rank 0 adds " + describe(barrier);
}

}  // namespace tutti::random_programs
