#include "tests/gpu/model/job.hpp"

#include <numeric>

#include "tests/gpu/model/launches.hpp"

namespace tutti::gpu_model {
namespace {

using bench::check;

// From this size on, a call's buffers are taken to be in HBM and not in the L2 cache.
constexpr std::size_t kUncachedBytes = std::size_t{8} << 20;

// One rank's part in a call.
struct Member {
  std::span<std::byte> input;
  std::span<std::byte> output;
  bench::Arguments arguments;
};

Member make_member(const Case& wanted, bench::Workspace& workspace, int rank, tuttiComm_t comm) {
  const bench::Cell& cell = wanted.cell;
  bench::Cell layout = cell;
  if (wanted.exchange == Exchange::sendrecv) layout.call.root = rank;  // every rank has an input
  const bench::Buffers buffers(workspace, rank, rank, layout);
  const auto shifted = [&](std::span<std::byte> buffer) {
    return buffer.empty() ? buffer
                          : std::span(buffer.data() + wanted.offset * size_of(cell.call.type), buffer.size());
  };
  Member member{shifted(buffers.input()), shifted(buffers.output()), {}};
  member.arguments = {member.input.data(), member.output.data(), static_cast<tuttiRedOp_t>(cell.call.op),
                      comm, workspace.stream(rank)};
  if (cell.call.op == Operator::premul_sum) {
    std::uint64_t scalar = bench::encode(cell.call.type, bench::premultiplier(rank));
    check(tuttiRedOpCreatePreMulSum(&member.arguments.op, &scalar,
                                    static_cast<tuttiDataType_t>(cell.call.type), tuttiScalarHostImmediate,
                                    comm));
  }
  return member;
}

tuttiResult_t issue_uneven(const bench::Cell& cell, const Member& member) {
  const bench::Arguments& own = member.arguments;
  const std::vector<std::size_t> counts(cell.ranks, cell.call.count);
  const auto type = static_cast<tuttiDataType_t>(cell.call.type);
  const std::byte* in = member.input.data();
  std::byte* out = member.output.data();
  if (cell.call.kind == Kind::all_gather)
    return tuttiAllGatherV(in, out, counts.data(), type, own.comm, own.stream);
  if (cell.call.kind == Kind::reduce_scatter)
    return tuttiReduceScatterV(in, out, counts.data(), type, own.op, own.comm, own.stream);
  return tuttiAlltoAllV(in, counts.data(), out, counts.data(), type, own.comm, own.stream);
}

void enqueue(const Case& wanted, int rank, const Member& member) {
  const bench::Cell& cell = wanted.cell;
  const auto transfer = [&](int to, int from, std::size_t offset) {
    const auto type = static_cast<tuttiDataType_t>(cell.call.type);
    const bench::Arguments& own = member.arguments;
    check(tuttiSend(&member.input[offset], cell.call.count, type, to, own.comm, own.stream));
    check(tuttiRecv(&member.output[offset], cell.call.count, type, from, own.comm, own.stream));
  };
  switch (wanted.exchange) {
    case Exchange::collective:
      return check(bench::issue(bench::kTutti, cell.call, member.arguments));
    case Exchange::uneven_collective:
      return check(issue_uneven(cell, member));
    case Exchange::sendrecv:
      return transfer((rank + 1) % cell.ranks, (rank + cell.ranks - 1) % cell.ranks, 0);
    case Exchange::all_to_all_by_sends:
      for (int peer = 0; peer < cell.ranks; ++peer) transfer(peer, peer, peer * cell.block_bytes());
  }
}

// What a rank's output must hold.
bench::Pattern pattern_for(const Case& wanted, int rank, std::uint64_t seed) {
  Call call = wanted.cell.call;
  if (wanted.exchange == Exchange::sendrecv) call.root = (rank + wanted.cell.ranks - 1) % wanted.cell.ranks;
  return {call, wanted.cell.ranks, seed};
}

}  // namespace

Job::Job(const Program& program, int ranks, const std::string& algorithm, std::optional<int> max_blocks)
    : program_(program), gpus_(ranks) {
  install_program(program, ranks);
  std::iota(gpus_.begin(), gpus_.end(), 0);
  tuttiUniqueId id;
  check(tuttiGetUniqueId(&id));
  std::vector<tuttiComm_t> handles(ranks);
  check(tuttiGroupStart());
  for (const int rank : gpus_) {
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.device = rank;
    if (!algorithm.empty()) config.algorithm = algorithm.c_str();
    if (max_blocks) config.maxCTAs = *max_blocks;
    check(tuttiCommInitRankConfig(&handles[rank], ranks, id, rank, &config));
  }
  check(tuttiGroupEnd());
  for (tuttiComm_t handle : handles) communicators_.emplace_back(handle);
}

Outcome Job::run(const Case& wanted, Conditions conditions) {
  const bench::Cell& cell = wanted.cell;
  const std::uint64_t seed = ++calls_;
  const std::size_t capacity =
      bench::workspace_bytes(cell.bytes(), cell.in_place) + wanted.offset * size_of(cell.call.type);
  const auto workspace = bench::gpu_workspace(gpus_, capacity, cell.bytes(), false);
  std::vector<Member> members;
  for (const int rank : gpus_) {
    const Member& member =
        members.emplace_back(make_member(wanted, *workspace, rank, communicators_[rank].get()));
    const bench::Pattern pattern = pattern_for(wanted, rank, seed);
    workspace->write(rank, member.output, [&](std::span<std::byte> data) { pattern.poison(rank, data); });
    workspace->write(rank, member.input, [&](std::span<std::byte> data) { pattern.write_input(rank, data); });
    if (cell.bytes() >= kUncachedBytes)
      conditions.uncached.push_back(reinterpret_cast<std::uintptr_t>(workspace->memory(rank)));
  }

  const std::vector<standin::Launch> launches = gather_launches(workspace->prepare([&] {
    check(tuttiGroupStart());
    for (const int rank : gpus_) enqueue(wanted, rank, members[rank]);
    check(tuttiGroupEnd());
  }));
  Outcome outcome{simulate(program_, launches, conditions), "-"};
  for (const standin::Launch& launch : launches) outcome.blocks = std::max(outcome.blocks, launch.blocks);

  for (const int rank : gpus_) {
    const Member& member = members[rank];
    tuttiResult_t late = tuttiSuccess;
    check(tuttiCommGetAsyncError(member.arguments.comm, &late));
    check(late);
    outcome.wrong += pattern_for(wanted, rank, seed).count_wrong(rank, workspace->read(rank, member.output));
    if (cell.call.op == Operator::premul_sum)
      check(tuttiRedOpDestroy(member.arguments.op, member.arguments.comm));
  }
  if (wanted.exchange <= Exchange::uneven_collective) {
    const char* algorithm = nullptr;
    const char* transport = nullptr;
    check(tuttiCommLastRoute(communicators_[0].get(), &algorithm, &transport));
    outcome.algorithm = algorithm;
  }
  return outcome;
}

}  // namespace tutti::gpu_model
