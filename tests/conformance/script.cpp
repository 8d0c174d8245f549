#include "tests/conformance/script.hpp"

#include <algorithm>
#include <string_view>

#include "tests/conformance/algorithms.hpp"

namespace tutti::conformance {
namespace {

// What a buffer holds before anything is written to it.
const Pattern& blank() {
  static const Pattern kBlank(1024, std::byte{0xc7});
  return kBlank;
}

// Walks `bytes` of a repeating pattern in unbroken runs, for as long as `visit` returns true.
template <class Visit>
bool for_each_run(const Pattern& pattern, std::size_t start, std::size_t bytes, Visit visit) {
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t position = (start + done) % pattern.size();
    const std::size_t length = std::min(bytes - done, pattern.size() - position);
    if (!visit(done, position, length)) return false;
    done += length;
  }
  return true;
}

tuttiResult_t first_error(tuttiResult_t first, tuttiResult_t second) {
  return first == tuttiSuccess ? second : first;
}

// A call with no group around it behaves differently, so a lone call gets none.
template <class Calls>
tuttiResult_t in_group_if(bool wanted, Calls calls) {
  if (!wanted) return calls();
  tuttiResult_t result = tuttiGroupStart();
  if (result == tuttiSuccess) result = calls();
  return first_error(result, tuttiGroupEnd());
}

std::size_t footprint(const Call& call, int ranks) {
  const Shape& shape = shape_of(call.kind);
  const int blocks = (shape.input_per_rank ? ranks : 1) + (shape.output_per_rank ? ranks : 1);
  return blocks * call.count * call.format().size + 4 * Workspace::kOverhead;
}

// The calls from `begin` to `end`, whose buffers exist together.
struct Round {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::size_t bytes = 0;
};

std::vector<Round> rounds_of(const Script& script, int ranks) {
  std::vector<Round> rounds(1);
  for (std::size_t index = 0; index < script.size(); ++index) {
    const std::size_t bytes = footprint(script[index], ranks);
    if (index > 0 && !script[index].grouped && rounds.back().bytes + bytes > 1 << 18)
      rounds.push_back({index, index});
    ++rounds.back().end;
    rounds.back().bytes += bytes;
  }
  return rounds;
}

void expect_route(tuttiComm_t comm, std::string_view forced, const Call& call) {
  const char* algorithm = nullptr;
  const char* transport = nullptr;
  ASSERT_OK(tuttiCommLastRoute(comm, &algorithm, &transport));
  EXPECT_STRNE(transport, "none") << call;
  const Kind collective = call.kind == Kind::bcast ? Kind::broadcast : call.kind;
  EXPECT_TRUE(may_run(static_cast<int>(collective), forced, algorithm)) << call << " used " << algorithm;
}

class Player {
 public:
  Player(const World& world, const std::vector<Reference>& references, test::Team& team,
         Workspaces& workspaces)
      : world_(world), references_(references), team_(team), workspaces_(workspaces), parts_(world.ranks) {}

  void place(const Round& round) {
    for (const test::Member& member : team_.members) {
      Workspace& workspace = *workspaces_[member.rank];
      workspace.clear();
      parts_[member.rank].clear();
      for (std::size_t index = round.begin; index < round.end; ++index)
        parts_[member.rank].emplace_back(references_[index], member.rank, workspace);
      workspace.upload();
    }
  }

  [[nodiscard]] testing::AssertionResult issue(const Round& round) {
    for (std::size_t begin = round.begin, end = 0; begin < round.end; begin = end) {
      end = begin + 1;
      while (end < round.end && references_[end].call().grouped) ++end;
      const tuttiResult_t result = team_.together([&](test::Member& member) {
        return issue_group(std::span(parts_[member.rank]).subspan(begin - round.begin, end - begin),
                           member.comm);
      });
      const Call& last = references_[end - 1].call();
      if (result != tuttiSuccess) return test::succeeded(result) << "\nin " << last;
      if (world_.ranks == 1 || last.count == 0 || last.kind == Kind::send) continue;
      for (const test::Member& member : team_.members) expect_route(member.comm, world_.algorithm, last);
    }
    return testing::AssertionSuccess();
  }

  void check(const Round& round, const Observer& observe) {
    for (const test::Member& member : team_.members) {
      workspaces_[member.rank]->download();
      tuttiResult_t error = tuttiSuccess;
      EXPECT_OK(tuttiCommGetAsyncError(member.comm, &error));
      EXPECT_OK(error);
      for (std::size_t index = round.begin; index < round.end; ++index) {
        const Part& part = parts_[member.rank][index - round.begin];
        ASSERT_TRUE(part.check());
        if (observe) observe(index, member.rank, part);
      }
    }
  }

 private:
  static tuttiResult_t issue_group(std::span<const Part> parts, tuttiComm_t comm) {
    return in_group_if(parts.size() > 1, [&] {
      tuttiResult_t result = tuttiSuccess;
      for (const Part& part : parts) {
        if (result == tuttiSuccess) result = part.issue(comm);
      }
      return result;
    });
  }

  const World& world_;
  const std::vector<Reference>& references_;
  test::Team& team_;
  Workspaces& workspaces_;
  std::vector<std::vector<Part>> parts_;  // by rank, for one round
};

}  // namespace

tuttiResult_t invoke(Kind kind, const Arguments& arguments) {
  auto [in, out, count, type, op, root, comm, stream] = arguments;
  switch (kind) {
    case Kind::broadcast:
      return tuttiBroadcast(in, out, count, type, root, comm, stream);
    case Kind::scatter:
      return tuttiScatter(in, out, count, type, root, comm, stream);
    case Kind::gather:
      return tuttiGather(in, out, count, type, root, comm, stream);
    case Kind::reduce:
      return tuttiReduce(in, out, count, type, op, root, comm, stream);
    case Kind::all_gather:
      return tuttiAllGather(in, out, count, type, comm, stream);
    case Kind::all_reduce:
      return tuttiAllReduce(in, out, count, type, op, comm, stream);
    case Kind::reduce_scatter:
      return tuttiReduceScatter(in, out, count, type, op, comm, stream);
    case Kind::all_to_all:
      return tuttiAlltoAll(in, out, count, type, comm, stream);
    case Kind::bcast:
      return tuttiBcast(out, count, type, root, comm, stream);
    case Kind::send:
      return tuttiSend(in, count, type, root, comm, stream);
    case Kind::recv:
      return tuttiRecv(out, count, type, root, comm, stream);
  }
  return tuttiInternalError;
}

Part::Part(const Reference& reference, int rank, Workspace& workspace)
    : reference_(&reference), rank_(rank), workspace_(&workspace) {
  const Call& call = reference.call();
  const Shape& shape = shape_of(call.kind);
  const bool transfer = call.kind == Kind::send;
  const bool reads = rank == call.root || (!transfer && shape.input == Shape::everywhere);
  const bool writes = transfer ? rank == call.peer : rank == call.root || shape.output == Shape::everywhere;

  std::vector<Block> input(shape.input_per_rank ? reference.ranks() : 1, {&blank()});
  std::vector<Block> output(shape.output_per_rank ? reference.ranks() : 1, {&blank()});
  const std::vector<Block> untouched = output;
  for (std::size_t block = 0; reads && block < input.size(); ++block)
    input[block] = {&reference.input(rank), block * call.count};
  for (std::size_t block = 0; writes && block < output.size(); ++block) output[block] = result(block);

  if (call.kind == Kind::bcast || (!transfer && (call.in_place >> rank % 64) % 2 == 1)) {
    add_in_place(input, output, writes);
  } else {
    if (reads || !call.null_if_unused) input_ = add("sendbuff", input, input, call.skew * (rank + 1));
    if (writes || !call.null_if_unused) output_ = add("recvbuff", untouched, output, call.skew * (rank + 2));
  }

  if (shape.reduces && call.op == Op::premul_resident) {
    const Bits scalar = reference.scalar(rank);
    resident_scalar_ = workspace.add(call.format().size);
    std::memcpy(workspace.mirror(resident_scalar_), &scalar, call.format().size);
  }
}

// The smaller buffer is this rank's block of the larger.
void Part::add_in_place(const std::vector<Block>& input, const std::vector<Block>& output, bool writes) {
  const Call& call = reference_->call();
  const std::size_t input_at = input.size() < output.size() ? rank_ : 0;
  const std::size_t output_at = output.size() < input.size() ? rank_ : 0;
  std::vector<Block> before(std::max(input.size(), output.size()), {&blank()});
  std::ranges::copy(input, &before[input_at]);
  std::vector<Block> after = before;
  if (writes) std::ranges::copy(output, &after[output_at]);
  std::byte* both = add("the shared buffer", before, after, call.skew * (rank_ + 1));
  input_ = both + input_at * call.count * call.format().size;
  output_ = both + output_at * call.count * call.format().size;
}

Part::Block Part::result(int block) const {
  const Call& call = reference_->call();
  const Shape& shape = shape_of(call.kind);
  const std::size_t first = shape.input_per_rank ? rank_ * call.count : 0;
  if (shape.reduces) return {&reference_->reduced(), first};
  return {&reference_->input(shape.output_per_rank ? block : call.root), first};
}

std::byte* Part::add(const char* name, const std::vector<Block>& before, std::vector<Block> after, int skew) {
  const std::size_t size = reference_->call().format().size;
  const std::size_t bytes = reference_->call().count * size;
  std::byte* address = workspace_->add(before.size() * bytes, skew * size % 128);
  std::byte* mirror = workspace_->mirror(address);
  for (const Block& block : before) {
    for_each_run(*block.pattern, block.first * size, bytes, [&](auto done, auto position, auto length) {
      std::memcpy(mirror + done, block.pattern->data() + position, length);
      return true;
    });
    mirror += bytes;
  }
  buffers_.push_back({name, address, std::move(after)});
  return address;
}

tuttiResult_t Part::issue(tuttiComm_t comm) const {
  const Call& call = reference_->call();
  Arguments arguments{input_,    output_, call.count,          call.type, static_cast<tuttiRedOp_t>(call.op),
                      call.root, comm,    workspace_->stream()};
  if (call.kind == Kind::send) {
    return in_group_if(rank_ == call.root && rank_ == call.peer, [&] {
      const tuttiResult_t received = rank_ == call.peer ? invoke(Kind::recv, arguments) : tuttiSuccess;
      arguments.root = call.peer;
      return first_error(received, rank_ == call.root ? invoke(Kind::send, arguments) : tuttiSuccess);
    });
  }
  if (!shape_of(call.kind).reduces || call.op < Op::premul_immediate) return invoke(call.kind, arguments);

  Bits scalar = reference_->scalar(rank_);
  const tuttiResult_t created =
      resident_scalar_
          ? tuttiRedOpCreatePreMulSum(&arguments.op, resident_scalar_, call.type, tuttiScalarDevice, comm)
          : tuttiRedOpCreatePreMulSum(&arguments.op, &scalar, call.type, tuttiScalarHostImmediate, comm);
  if (created != tuttiSuccess) return created;
  // As in NCCL, an operator need only outlive the call that names it, even inside a group.
  const tuttiResult_t called = invoke(call.kind, arguments);
  return first_error(called, tuttiRedOpDestroy(arguments.op, comm));
}

testing::AssertionResult Part::check(const Buffer& buffer, std::size_t block) const {
  const Call& call = reference_->call();
  const Format& format = call.format();
  const std::size_t bytes = call.count * format.size;
  const std::byte* actual = workspace_->mirror(buffer.address) + block * bytes;
  const Pattern& pattern = *buffer.expected[block].pattern;
  std::size_t wrong = 0;
  Bits expected = 0;
  const auto run_is_right = [&](std::size_t done, std::size_t position, std::size_t length) {
    if (std::memcmp(actual + done, &pattern[position], length) == 0) return true;
    for (std::size_t at = 0; at < length; at += format.size) {
      wrong = done + at;
      expected = format.load(&pattern[position + at]);
      const Bits found = format.load(actual + wrong);
      if (found == expected) continue;
      if (&pattern != &reference_->reduced() || !reference_->tolerates((position + at) / format.size, found))
        return false;
    }
    return true;
  };
  if (for_each_run(pattern, buffer.expected[block].first * format.size, bytes, run_is_right))
    return testing::AssertionSuccess();
  return testing::AssertionFailure(testing::Message()
                                   << call << ": on rank " << rank_ << ", element " << wrong / format.size
                                   << " of block " << block << " of " << buffer.name << " is 0x" << std::hex
                                   << format.load(actual + wrong) << ", not 0x" << expected);
}

testing::AssertionResult Part::check() const {
  for (const Buffer& buffer : buffers_) {
    for (std::size_t block = 0; block < buffer.expected.size(); ++block) {
      if (testing::AssertionResult verdict = check(buffer, block); !verdict) return verdict;
    }
  }
  return testing::AssertionSuccess();
}

std::span<const std::byte> Part::output() const {
  const Call& call = reference_->call();
  const int blocks = shape_of(call.kind).output_per_rank ? reference_->ranks() : 1;
  return {workspace_->mirror(output_), blocks * call.count * call.format().size};
}

void expect_right(tuttiComm_t comm, Workspace& workspace, const Call& call) {
  int ranks = 0;
  int rank = 0;
  ASSERT_OK(tuttiCommCount(comm, &ranks));
  ASSERT_OK(tuttiCommUserRank(comm, &rank));
  const Reference reference(call, ranks);
  const Part part(reference, rank, workspace);
  workspace.upload();
  ASSERT_OK(part.issue(comm));
  workspace.download();
  EXPECT_TRUE(part.check());
}

void expect_usable(tuttiComm_t comm, Workspace& workspace) { expect_right(comm, workspace, {.count = 37}); }

void play(World world, const Script& script, const Observer& observe) {
  ASSERT_FALSE(script.empty());
  std::vector<Reference> references;
  for (Call call : script) {
    if (call.seed == 0) call.seed = references.size() + 1;
    references.emplace_back(call, world.ranks);
  }
  const std::vector<Round> rounds = rounds_of(script, world.ranks);
  world.bytes = std::ranges::max(rounds, {}, &Round::bytes).bytes;
  with_teams(world, [&](test::Team& team, Workspaces& workspaces) {
    Player player(world, references, team, workspaces);
    for (const Round& round : rounds) {
      player.place(round);
      ASSERT_TRUE(player.issue(round));
      player.check(round, observe);
    }
  });
}

Script thinned(const Script& script, int phase, int thinning) {
  Script kept;
  for (std::size_t index = phase % thinning; index < script.size(); index += thinning)
    kept.push_back(script[index]);
  return kept;
}

}  // namespace tutti::conformance
