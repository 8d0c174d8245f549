// Collectives whose blocks differ in length.
#include <numeric>

#include "src/api/group.hpp"
#include "tutti/detail/core/digest.hpp"

namespace tutti::api {
namespace {

// The counts of one buffer's blocks, which lie end to end.
class Counts {
 public:
  Counts(const std::size_t* counts, const char* argument, int blocks, DataType type)
      : counts_(&required(counts, argument), blocks), size_(size_of(type)) {
    for (const std::size_t count : counts_) {
      bytes_ += count * size_;
      largest_ = std::max(largest_, count);
      if (count > kMaxBytes || bytes_ > kMaxBytes)
        fail(tuttiInvalidArgument, "{} make a buffer of more than 2^48 bytes.", argument);
    }
  }

  [[nodiscard]] std::size_t largest() const { return largest_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] bool are_all(std::size_t count) const { return bytes_ == count * size_ * counts_.size(); }
  [[nodiscard]] std::size_t offset_of(int block) const {
    return std::accumulate(counts_.begin(), counts_.begin() + block, std::size_t{0}) * size_;
  }

  // Never 0.
  [[nodiscard]] std::uint32_t digest() const {
    const std::uint64_t digest =
        std::accumulate(counts_.begin(), counts_.end(), std::uint64_t{1}, digest_with);
    return std::max(static_cast<std::uint32_t>(digest), 1U);
  }

  [[nodiscard]] std::vector<Block> blocks() const {
    std::vector<Block> blocks;
    blocks.reserve(counts_.size());
    std::size_t offset = 0;
    for (const std::size_t count : counts_) offset += blocks.emplace_back(Block{offset, count * size_}).bytes;
    return blocks;
  }

 private:
  std::span<const std::size_t> counts_;
  std::size_t size_;
  std::size_t bytes_ = 0;
  std::size_t largest_ = 0;
};

// Fills in the call's count, buffers and path. A buffer that is empty is not looked at.
void add_buffers(Communicator& communicator, const Arguments& arguments, const Counts& input,
                 const Counts& output, Checked& checked) {
  Operation& operation = checked.operation;
  const std::size_t largest = operation.call.count = std::max(input.largest(), output.largest());
  if (largest == 0) return;
  if (input.bytes() > 0) {
    check_pointer(arguments.sendbuff, "sendbuff", operation.call.type);
    operation.input = static_cast<const std::byte*>(arguments.sendbuff);
  }
  if (output.bytes() > 0) {
    check_pointer(arguments.recvbuff, "recvbuff", operation.call.type);
    operation.output = static_cast<std::byte*>(arguments.recvbuff);
  }
  const auto from = reinterpret_cast<std::uintptr_t>(operation.input);
  const auto to = reinterpret_cast<std::uintptr_t>(operation.output);
  operation.in_place = std::max(from, to) < std::min(from + input.bytes(), to + output.bytes());
  if (operation.in_place) {
    if (arguments.kind == Kind::all_to_all)
      fail(tuttiInvalidArgument, "sendbuff and recvbuff overlap. Keep them apart.");
    const int rank = communicator.rank();
    if (arguments.kind == Kind::all_gather ? from != to + output.offset_of(rank)
                                           : to != from + input.offset_of(rank))
      fail(tuttiInvalidArgument,
           "sendbuff and recvbuff overlap. Keep them apart, or call in place on this rank's block.");
  }
  find_path(communicator, checked);
  if (input.are_all(largest) && output.are_all(largest)) return;
  // See issue_on_both_paths for why a rank may not wait for an empty block.
  const bool sends_empty_blocks =
      arguments.kind != Kind::all_to_all || checked.on_gpu || !communicator.engine();
  operation.uneven =
      std::make_shared<UnevenBlocks>(UnevenBlocks{input.blocks(), output.blocks(), sends_empty_blocks});
}

// All ranks have the same counts, and the smaller buffer holds this rank's block.
tuttiResult_t submit(const char* function, tuttiComm_t comm, const Arguments& arguments,
                     const std::size_t* counts) noexcept {
  return groupable(function, [&] {
    const tuttiComm::Use communicator(comm);
    Checked checked = check(*communicator, arguments);
    Call& call = checked.operation.call;
    const Counts all(counts, "counts", communicator->ranks(), call.type);
    const Counts own(counts + communicator->rank(), "counts", 1, call.type);
    call.counts_digest = all.digest();
    const bool gathers = arguments.kind == Kind::all_gather;
    add_buffers(*communicator, arguments, gathers ? own : all, gathers ? all : own, checked);
    return issue(comm, *communicator, checked);
  });
}

// A rank with nothing to move cannot tell by its buffers which memory the others use. So on a communicator
// with GPUs the call takes both paths on every rank, and is empty on one of them at least. Only on the GPU's
// do empty blocks travel, since the host's must not wait for a rank whose data is on its GPU.
bool issue_on_both_paths(tuttiComm_t comm, Communicator& communicator, const Checked& checked) {
  Checked on_host{.operation = {.call = common_part(checked.operation.call)}};
  Checked on_gpu{.operation = on_host.operation, .on_host = false, .on_gpu = true};
  const bool is_empty = checked.operation.call.count == 0;
  // Ranks of one process may all pass NULL where they expect no kernel that waits.
  on_gpu.operation.stream =
      checked.operation.stream ? checked.operation.stream : communicator.engine()->own_stream();
  if (!is_empty) (checked.on_gpu ? on_gpu : on_host) = checked;
  defer(comm, on_gpu);
  defer(comm, on_host);
  ++group_depth;
  return end_group();
}

}  // namespace
}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiAllGatherV(const void* sendbuff, void* recvbuff, const size_t* counts,
                              tuttiDataType_t datatype, tuttiComm_t comm, tuttiStream_t stream) {
  return api::submit(__func__, comm,
                     {tutti::Kind::all_gather, sendbuff, recvbuff, 0, datatype, tuttiSum, 0, stream}, counts);
}

tuttiResult_t tuttiReduceScatterV(const void* sendbuff, void* recvbuff, const size_t* counts,
                                  tuttiDataType_t datatype, tuttiRedOp_t op, tuttiComm_t comm,
                                  tuttiStream_t stream) {
  return api::submit(__func__, comm,
                     {tutti::Kind::reduce_scatter, sendbuff, recvbuff, 0, datatype, op, 0, stream}, counts);
}

tuttiResult_t tuttiAlltoAllV(const void* sendbuff, const size_t* sendcounts, void* recvbuff,
                             const size_t* recvcounts, tuttiDataType_t datatype, tuttiComm_t comm,
                             tuttiStream_t stream) {
  return api::groupable(__func__, [&] {
    const tuttiComm::Use communicator(comm);
    const api::Arguments arguments{
        tutti::Kind::all_to_all, sendbuff, recvbuff, 0, datatype, tuttiSum, 0, stream};
    api::Checked checked = api::check(*communicator, arguments);
    tutti::Call& call = checked.operation.call;
    const api::Counts input(sendcounts, "sendcounts", communicator->ranks(), call.type);
    const api::Counts output(recvcounts, "recvcounts", communicator->ranks(), call.type);
    if (const int rank = communicator->rank(); sendcounts[rank] != recvcounts[rank]) {
      tutti::fail(tuttiInvalidArgument,
                  "sendcounts[{0}] is {1} and recvcounts[{0}] is {2}, but rank {0} must receive from itself "
                  "what it sends.",
                  rank, sendcounts[rank], recvcounts[rank]);
    }
    call.counts_digest = tutti::kPairwiseDigest;
    api::add_buffers(*communicator, arguments, input, output, checked);
    return communicator->engine() ? api::issue_on_both_paths(comm, *communicator, checked)
                                  : api::issue(comm, *communicator, checked);
  });
}
