// A thread's calls are drawn in rounds. A round is a few operations, each a collective or a transfer, and
// every rank issues its part of the round in a form of its own. No rank waits for a call of a later operation
// before it has issued the earlier ones, so the program cannot deadlock.
#include "tests/random/generator.hpp"

#include <map>
#include <numeric>

#include "tests/random/reference.hpp"

namespace tutti::random_programs {
namespace {

constexpr std::size_t kGuardBytes = 64;

int new_buffer(Program& program, const Call& call, Dice& dice) {
  using enum Memory;
  const Comm& comm = program.comms[call.comm];
  const Memory memory = call.on_gpu ? dice.one_of({device, device, gpu_mem_alloc, pinned, managed})
                                    : dice.one_of({malloc, malloc, mem_alloc, mem_alloc, registered});
  const std::size_t offset = kGuardBytes + dice.one_of({0, 0, 1, 3}) * call.format().size;
  program.buffers.push_back({comm.members[call.rank], comm.thread, memory, call.type, offset});
  return static_cast<int>(program.buffers.size()) - 1;
}

bool is_to_itself(const Call& call) { return is_transfer(call.kind) && call.peer == call.rank; }

class Generator {
 public:
  Generator(std::uint64_t seed, bool has_gpus) : dice_(seed) {
    program_.seed = seed;
    draw_ranks(has_gpus && seed % 8 == 0);
    draw_comms();
    program_.steps.assign(program_.ranks, std::vector<std::vector<Step>>(program_.threads()));
    for (thread_ = 0; thread_ < program_.threads(); ++thread_) {
      in_use_.assign(program_.ranks, {});
      for (int rounds = dice_.between(1, 12 / program_.threads()); rounds > 0; --rounds) draw_round();
    }
  }

  Program program() && { return std::move(program_); }

 private:
  // A buffer that a call may still be using.
  struct Use {
    Call call;
    int buffer;
    bool writes;
  };

  void draw_ranks(bool with_gpus) {
    program_.ranks = with_gpus ? dice_.between(2, 4) : dice_.one_of({2, 2, 3, 3, 4, 4, 5, 6, 7, kMostRanks});
    if (with_gpus) program_.gpus = dice_.one_of({program_.ranks, program_.ranks, 2, 1});
    program_.processes = dice_.percent(50);
    const int hosts = dice_.one_of({1, 1, 1, 2, 3, kMostRanks});
    for (int rank = 0; rank < program_.ranks; ++rank)
      program_.hosts += static_cast<char>('a' + dice_.below(hosts));
    for (int threads = dice_.one_of({1, 1, 1, 1, 2, with_gpus ? 2 : kMostThreads}); threads > 0; --threads)
      program_.blocking.push_back(dice_.percent(85));
  }

  void draw_comms() {
    std::vector<int> everyone(program_.ranks);
    std::iota(everyone.begin(), everyone.end(), 0);
    add_comm({.members = everyone});
    // Each further thread gets at least one communicator.
    const int splits = program_.threads() - 1 + dice_.one_of({0, 0, 1, program_.gpus > 0 ? 0 : 2});
    for (int split = 1; split <= splits; ++split) {
      const int parent = dice_.percent(70) ? 0 : dice_.below(program_.comms.size());
      std::vector<int> members = program_.comms[parent].members;
      dice_.shuffle(members);
      if (members.size() > 2 && dice_.percent(30)) members.pop_back();
      const auto cut = members.begin() + (dice_.percent(50) ? 0 : dice_.below(members.size()));
      const int thread = split < program_.threads() ? split : dice_.below(program_.threads());
      add_comm({split, parent, {cut, members.end()}, thread});
      if (cut != members.begin()) add_comm({split, parent, {members.begin(), cut}, thread});
    }
  }

  void add_comm(Comm comm) {
    if (dice_.percent(50))
      comm.algorithm = dice_.one_of<const char*>({"ring", "tree", "one_shot", "two_shot", "hierarchical",
                                                  "two_level", "hierarchical_one_shot", "recursive"});
    program_.comms.push_back(std::move(comm));
  }

  void draw_round() {
    round_.assign(program_.ranks, {});
    // A long round queues more calls than the library remembers.
    const bool is_long = background_ && program_.gpus == 0 && dice_.percent(3);
    for (int left = is_long ? 80 : dice_.one_of({1, 1, 2, 3, 6}); left > 0; --left) draw_operation(is_long);
    for (int rank = 0; rank < program_.ranks; ++rank) issue_round(rank);
  }

  void draw_operation(bool tiny) {
    Call call{.operation = ++operations_};
    do {
      call.comm = dice_.below(program_.comms.size());
    } while (program_.comms[call.comm].thread != thread_);
    call.ranks = static_cast<int>(program_.comms[call.comm].members.size());
    call.kind =
        dice_.percent(transfers_) ? Kind::send : static_cast<Kind>(dice_.below(static_cast<int>(Kind::send)));
    if (call.kind != Kind::barrier) {
      call.type = dice_.percent(80) ? usual_type_ : static_cast<tuttiDataType_t>(dice_.below(tuttiNumTypes));
      call.on_gpu = program_.gpus > 0 && dice_.percent(70);
      call.count = draw_count(call, tiny);
    }
    call.kind == Kind::send ? draw_transfer(call) : draw_collective(call);
  }

  std::size_t draw_count(const Call& call, bool tiny) {
    if (dice_.percent(7)) return 0;
    int bytes = tiny ? 64 : dice_.one_of({16, 64, 512, 4 << 10, 16 << 10});
    if (large_ && !tiny && dice_.percent(25))
      bytes = call.on_gpu
                  ? 48 << 10
                  : dice_.one_of({80 << 10, (call.kind == Kind::send ? 800 : 1600 / call.ranks) << 10});
    return 1 + dice_.below(bytes / call.format().size);
  }

  // Equal counts, one large block, none at all, or a mixture with zeros.
  std::vector<std::size_t> draw_counts(const Call& call, int pattern) {
    std::vector<std::size_t> counts(call.ranks, pattern == 0 ? call.count : 0);
    for (std::size_t& count : counts) {
      if (pattern == 1) count = dice_.below(3);
      if (pattern > 2 && dice_.percent(70)) count = dice_.below(call.count + 2);
    }
    if (pattern == 1) counts[dice_.below(call.ranks)] = call.count;
    return counts;
  }

  void draw_collective(Call call) {
    if (has_root(call.kind)) call.peer = dice_.below(call.ranks);
    const int pattern = dice_.below(8);
    std::vector<std::vector<std::size_t>> rows;
    if (call.kind == Kind::all_to_all_v) {
      for (int rank = 0; rank < call.ranks; ++rank)
        rows.push_back(draw_counts(call, pattern > 2 ? dice_.below(8) : pattern));
      if (dice_.percent(25)) isolate_one_rank(rows);
    } else if (call.kind >= Kind::all_gather_v) {
      call.counts = draw_counts(call, pattern);
    }
    if (call.kind >= Kind::all_gather_v) call.count = 0;

    std::vector<Call*> calls;
    for (call.rank = 0; call.rank < call.ranks; ++call.rank) {
      Call own = call;
      for (const std::vector<std::size_t>& row : rows) own.recv_counts.push_back(row[call.rank]);
      if (!rows.empty()) own.send_counts = rows[call.rank];
      calls.push_back(&add(own));
    }
    finish(calls);
  }

  void isolate_one_rank(std::vector<std::vector<std::size_t>>& rows) {
    const int rank = dice_.below(rows.size());
    for (std::size_t peer = 0; peer < rows.size(); ++peer) rows[rank][peer] = rows[peer][rank] = 0;
  }

  void draw_transfer(Call call) {
    std::vector<int> senders(call.ranks);
    std::iota(senders.begin(), senders.end(), 0);
    dice_.shuffle(senders);
    const int receiver = dice_.percent(10) ? senders.front() : senders.back();
    if (!call.on_gpu && dice_.percent(50)) call.tag = dice_.one_of({0, 1, 2, INT_MAX});
    // Receives from any rank have a tag to themselves, so that they take no other operation's message.
    const bool from_any = any_rank_ && call.tag != kNone && dice_.percent(50);
    if (from_any) call.tag = 100 + call.operation;
    senders.resize(from_any ? dice_.between(1, call.ranks) : 1);
    for (const int sender : senders) {
      std::tie(call.kind, call.rank, call.peer) = std::tuple(Kind::send, sender, receiver);
      Call sent = add(call);
      std::tie(call.kind, call.rank, call.peer) =
          std::tuple(Kind::recv, receiver, from_any ? TUTTI_ANY_RANK : sender);
      finish({&sent, &add(call)});
    }
  }

  // Gives the call its buffers, and puts it in its rank's part of the round.
  Call& add(Call call) {
    const int rank = program_.comms[call.comm].members[call.rank];
    const bool reads = call.input_range().bytes > 0;
    const bool writes = call.output_range().bytes > 0;
    const bool in_place =
        call.kind != Kind::all_to_all_v && !is_transfer(call.kind) && (reads || writes) && dice_.percent(35);
    if (in_place) {
      call.input = call.output = choose_buffer(call, true, 70);
    } else {
      // A buffer that the call does not use is NULL, or one that must stay as it is.
      if (reads || (call.kind < Kind::recv && call.kind != Kind::barrier && dice_.percent(30)))
        call.input = choose_buffer(call, false, reads ? 70 : 0);
      if (writes || (call.kind < Kind::send && call.kind != Kind::barrier && dice_.percent(30)))
        call.output = choose_buffer(call, true, writes && !call.is_from_any_rank() ? 30 : 0);
    }
    provide_buffers(program_, call, dice_);
    in_use_[rank].push_back({call, call.input, false});
    in_use_[rank].push_back({call, call.output, true});
    // What a receive from any rank gets is up to the timing, so no later call uses it.
    if (reads && !in_place) used_.push_back(call.input);
    if (writes && !call.is_from_any_rank()) used_.push_back(call.output);
    return round_[rank].emplace_back(std::move(call));
  }

  // With that chance an earlier call's buffer, and mostly the latest.
  int choose_buffer(const Call& call, bool writes, int chance) {
    std::vector<int> free = used_;
    std::erase_if(free, [&](int buffer) { return !may_use(call, buffer, writes); });
    if (!free.empty() && dice_.percent(chance)) return dice_.percent(60) ? free.back() : dice_.one_of(free);
    return new_buffer(program_, call, dice_);
  }

  [[nodiscard]] bool may_use(const Call& call, int number, bool writes) const {
    const Buffer& buffer = program_.buffers[number];
    if (buffer.rank != program_.comms[call.comm].members[call.rank] || buffer.thread != thread_ ||
        buffer.type != call.type || (buffer.memory >= Memory::device) != call.on_gpu || number == call.input)
      return false;
    // Only the collectives of one communicator are ordered.
    return std::ranges::none_of(in_use_[buffer.rank], [&](const Use& use) {
      return use.buffer == number && (writes || use.writes) &&
             (is_transfer(call.kind) || use.call.queue() != call.queue());
    });
  }

  // Chooses an operator whose result is exact for what the inputs may hold, and notes what the outputs may.
  void finish(const std::vector<Call*>& calls) {
    const Call& first = *calls.front();
    int largest = 0;
    for (const Call* call : calls) largest = std::max(largest, largest_in(*call, call->input));
    if (reduces(first.kind)) {
      const bool sum_is_exact = largest * first.ranks <= exact_limit(first.format());
      tuttiRedOp_t op = sum_is_exact && dice_.percent(60) ? tuttiSum : dice_.one_of({tuttiMin, tuttiMax});
      if (!first.format().is_float())
        op = dice_.one_of({op, op, op, tuttiProd, tuttiAvg, tuttiBitAnd, tuttiBitOr, tuttiBitXor});
      if (op == tuttiSum && first.format().is_float()) largest *= first.ranks;
      for (Call* call : calls) call->op = op;
    }
    for (const Call* call : calls)
      largest_[call->output] = std::max(largest, largest_in(*call, call->output));
  }

  int largest_in(const Call& call, int buffer) {
    return buffer == kNone ? 0 : std::max(largest_[buffer], initial_limit(call.format()));
  }

  void issue_round(int rank) {
    std::vector<Call>& calls = round_[rank];
    if (calls.empty()) return;
    const bool start_thread = background_ && dice_.percent(60);
    const bool together = dice_.percent(groups_) || std::ranges::any_of(calls, is_to_itself);
    // A GPU runs the calls of separate launches one after another.
    if (together || (start_thread && out_of_order_ && program_.gpus == 0)) shuffle_queues(calls);
    Step step{together ? Step::Form::group : Step::Form::call};
    if (start_thread) step.form = Step::Form::background;
    for (const Call& call : calls) {
      step.calls.push_back(call);
      if (together && &call != &calls.back()) continue;
      step.seconds = start_thread ? dice_.one_of({0.0, 0.0, 0.0, 0.001}) : 0;
      step.late_microseconds = late_ && dice_.percent(10) ? dice_.one_of({100, 1000, 1000, 5000, 20'000}) : 0;
      step.then_waits = &call == &calls.back() && dice_.percent(35);
      note_issue(rank, step);
      step.calls.clear();
    }
  }

  void shuffle_queues(std::vector<Call>& calls) {
    std::map<decltype(Call().queue()), std::uint64_t> places;
    for (const Call& call : calls) places[call.queue()] = dice_.bits();
    std::ranges::stable_sort(calls, {}, [&](const Call& call) { return places[call.queue()]; });
  }

  void note_issue(int rank, const Step& step) {
    program_.steps[rank][thread_].push_back(step);
    const bool ended = !program_.outlasts_return(step, thread_);
    std::erase_if(in_use_[rank], [&](const Use& use) {
      return step.then_waits ||
             (ended && std::ranges::count(step.calls, use.call.operation, &Call::operation) > 0);
    });
  }

  Dice dice_;
  // Each program leaves some features out, as a fault may show only without them.
  const bool background_ = dice_.percent(60);
  const bool out_of_order_ = dice_.percent(40);
  const bool any_rank_ = dice_.percent(30);
  const bool large_ = dice_.percent(25);
  const bool late_ = dice_.percent(40);
  const int groups_ = dice_.one_of({0, 40, 40, 100});
  const int transfers_ = dice_.one_of({0, 25, 25, 70});
  const tuttiDataType_t usual_type_ = static_cast<tuttiDataType_t>(dice_.below(tuttiNumTypes));

  Program program_;
  int thread_ = 0;
  int operations_ = 0;
  std::vector<std::vector<Call>> round_;  // by rank
  std::vector<std::vector<Use>> in_use_;  // by rank
  std::vector<int> used_;                 // buffers, in the order of their use
  std::map<int, int> largest_;            // for a buffer of floats, a bound on their magnitude
};

}  // namespace

Program generate(std::uint64_t seed, bool has_gpus) { return Generator(seed, has_gpus).program(); }

void provide_buffers(Program& program, Call& call, Dice& dice) {
  for (int* buffer : {&call.input, &call.output}) {
    const auto range = [&] { return buffer == &call.input ? call.input_range() : call.output_range(); };
    if (*buffer == kNone && range().bytes > 0) *buffer = new_buffer(program, call, dice);
    if (*buffer == kNone) continue;
    Buffer& own = program.buffers[*buffer];
    own.bytes = std::max(own.bytes, own.offset + range().offset + range().bytes + kGuardBytes);
  }
}

}  // namespace tutti::random_programs
