#include "cuda/tasks.hpp"

#include <algorithm>
#include <array>

namespace tutti::cuda {
namespace {

// A collective takes one stripe for each this many bytes of its buffer.
constexpr std::uint64_t kStripeBytes = 2 << 10;
constexpr int kTransferPrograms = 3;   // for stages of 1, 2 and 4 messages
constexpr int kLlTransferStripes = 8;  // beyond this, a fence costs less than more blocks
constexpr std::uint64_t kCopyTileBytes = 256 << 10;

}  // namespace

void TaskMaker::raise(Needs& needs, const Schedule& schedule, int ranks) {
  for (const Lane& lane : schedule.lanes) needs.second_channel = needs.second_channel || lane.channel != 0;
  for (const Step& step : schedule.steps) {
    for (const Place& place : destinations_of(step)) {
      for (int repeat = 0; place.where == Where::scratch && repeat < step.repeats; ++repeat) {
        const int past = place.at(repeat, 0, ranks) + step.offset_of(step.width - 1) + 1;
        needs.scratch_blocks = std::max(needs.scratch_blocks, std::min(past, ranks));
      }
    }
  }
}

TaskMaker::TaskMaker(Oob& oob, const Layout& layout, const Geometry& geometry, const Tuning& tuning,
                     ProgramTable& table)
    : rank_(oob.rank()),
      ranks_(oob.ranks()),
      geometry_(geometry),
      stripe_bytes_(tuning.tile_bytes != 0 ? tuning.tile_bytes : kStripeBytes),
      transfers_(queue_count(ranks_) * kTransferPrograms),
      copy_(table.add_copy()) {
  std::array<Needs, kMostAlgorithms> needs{};
  for (const Algorithm& algorithm : all_algorithms()) {
    Needs& own = needs.at(rows_.size());
    Row& row = rows_.emplace_back();
    for (int root = 0; root < (has_root(algorithm.collective) ? ranks_ : 1); ++root) {
      const Schedule schedule = schedule_for(algorithm, layout, rank_, root);
      raise(own, schedule, ranks_);
      row.by_root.push_back(table.add(schedule, algorithm.collective));
    }
  }
  for (const auto& theirs : oob.all_gather(needs)) {
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      Needs& all = rows_[row].needs;
      all = {std::max(all.scratch_blocks, theirs.at(row).scratch_blocks),
             all.second_channel || theirs.at(row).second_channel};
    }
  }
  for (int peer = 0; peer < ranks_; ++peer) {
    for (const Kind kind : {Kind::send, Kind::receive}) {
      const int queue = queue_of({.root = peer, .kind = kind}, rank_, ranks_);
      for (int k = 0; k < kTransferPrograms; ++k)
        transfers_[queue * kTransferPrograms + k] = table.add_transfer(kind, peer, 1 << k);
    }
  }
}

// Every stripe that takes part gets the same number of tiles, as large as the slots allow.
TaskMaker::Protocol TaskMaker::protocol_for(const Program& program, const Call& call, FifoShape shape,
                                            std::uint64_t wanted_stripes) const {
  const std::uint64_t stripes = std::clamp<std::uint64_t>(wanted_stripes, 1, stripes_of(call));
  const Tiling largest = tiling_for(call, program.blocks, program.widest, shape.slot_bytes);
  const std::uint64_t tiles = round_up(largest.tiles, stripes);
  const std::uint64_t tile =
      std::clamp<std::uint64_t>(round_up(div_up(largest.block, tiles), kLineBytes), 1, largest.tile);
  const Tiling tiling =
      tiling_for(call, program.blocks, program.widest, round_up(tile, kMemberAlignment) * program.widest);
  return {tiling, tiling.pitch(0) * program.widest <= shape.ll_bytes};
}

Task TaskMaker::task_of(const Program& program, const Call& call, const Protocol& protocol) const {
  const int queue = queue_of(call, rank_, ranks_);
  const int all_stripes = stripes_of(call);
  Task task;
  task.tiling = protocol.tiling;
  std::ranges::copy(program.lanes, task.lanes);
  Call sent = call;
  sent.number = 0;
  if (call.kind == Kind::receive)
    sent = {.count = call.count, .root = rank_, .kind = Kind::send, .type = call.type};
  task.header = header_of(sent);
  task.program = addresses_.programs + program.first_word;
  task.fifo_ends = addresses_.fifo_ends;
  task.queue = addresses_.queues + queue;
  task.comm = addresses_.comm;
  task.first_slot = first_slot_of(queue, geometry_);
  task.jobs = std::min<std::uint64_t>(task.tiling.tiles, all_stripes);
  task.stripes = all_stripes;
  task.ranks = ranks_;
  task.operands = program.operands;
  task.lane_count = program.lane_count;
  task.kind = call.kind;
  task.type = call.type;
  task.ll = protocol.ll;
  if (task.tiling.tiles <= task.stripes) task.small = program.small;
  return task;
}

TaskMaker::Protocol TaskMaker::protocol_for(const Row& row, const Call& call) const {
  const Program& program = row.program_for(call);
  FifoShape shape = geometry_.shapes.at(row.needs.second_channel ? 1 : 0);
  if (row.needs.scratch_blocks != 0) {
    const std::uint64_t scratch_per_message =
        geometry_.scratch_bytes() / row.needs.scratch_blocks * program.widest;
    shape.slot_bytes = std::min<std::uint64_t>(shape.slot_bytes, scratch_per_message);
  }
  if (ranks_ == 1) shape.slot_bytes = kCopyTileBytes;
  const std::uint64_t bytes = call.count * size_of(call.type) * (has_block_per_rank(call.kind) ? ranks_ : 1);
  return protocol_for(program, call, shape,
                      div_up(bytes, ranks_ == 1 ? geometry_.scratch_bytes() : stripe_bytes_));
}

Task TaskMaker::collective(const Call& call, const Algorithm& algorithm, Factor premultiplier) const {
  const Row& row = row_of(algorithm);
  const Program& program = row.program_for(call);
  Task task = task_of(program, call, protocol_for(row, call));
  // With pairwise counts the peers may have something to send, so even an empty call has its messages.
  if (call.count == 0 && !has_pairwise_counts(call)) task.tiling.tiles = 0;
  if (reduces(call.kind)) task.reduction = reduction_for(call, premultiplier, ranks_, program.group);
  return task;
}

void TaskMaker::make_uneven(Task& task, const Call& call, const Algorithm& algorithm,
                            const UnevenBlocks& uneven, std::vector<UnevenBlock>& blocks) const {
  task.first_block = static_cast<std::int32_t>(blocks.size());
  task.uneven_blocks = uneven.input.size() + uneven.output.size();
  task.header = header_of(common_part(call));
  task.small = {};
  const Protocol of_longest{task.tiling, task.ll};
  for (const std::vector<Block>* buffer : {&uneven.input, &uneven.output}) {
    for (const Block& block : *buffer) {
      Call own = call;
      own.count = block.bytes / size_of(call.type);
      const Protocol protocol = has_pairwise_counts(call) ? protocol_for(row_of(algorithm), own) : of_longest;
      blocks.push_back(
          {block, own.count << 8, static_cast<std::uint32_t>(protocol.tiling.tile), protocol.ll ? 1U : 0U});
      task.tiling.tiles = std::max(task.tiling.tiles, protocol.tiling.tiles);
      task.ll = task.ll || protocol.ll;
    }
  }
  task.tiling.total = uneven.output_bytes();
  task.jobs = std::min<std::uint64_t>(task.tiling.tiles, task.stripes);
}

// A send takes all its stripes before it takes several slots of each, so that as many sends as possible can
// end before their receives begin.
Task TaskMaker::transfer(const Call& call) const {
  const FifoShape shape = geometry_.shapes[kPairChannel];
  const std::uint64_t bytes = call.count * size_of(call.type);
  const std::uint64_t ll_messages = div_up(bytes, shape.ll_bytes);
  const std::uint64_t messages = div_up(bytes, shape.slot_bytes);
  int k = 0;
  while (k + 1 < kTransferPrograms && messages > static_cast<std::uint64_t>(geometry_.pair_stripes) << k) ++k;
  const Program& program = transfers_[queue_of(call, rank_, ranks_) * kTransferPrograms + k];
  return task_of(
      program, call,
      protocol_for(program, call, shape, ll_messages <= kLlTransferStripes ? ll_messages : messages));
}

Task TaskMaker::copy(std::size_t bytes) const {
  const Call call{.count = bytes, .root = rank_, .kind = Kind::send};
  const FifoShape shape{.ll_bytes = geometry_.shapes[0].ll_bytes, .slot_bytes = kCopyTileBytes};
  return task_of(copy_, call, protocol_for(copy_, call, shape, div_up(bytes, geometry_.scratch_bytes())));
}

}  // namespace tutti::cuda
