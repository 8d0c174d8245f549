// Collectives whose ranks have different counts, each made of a group of even calls.
#include "src/api/group.hpp"

namespace tutti::api {
namespace {

// A buffer cut into a block for each rank.
class Blocks {
 public:
  Blocks(const void* buffer, const std::size_t* counts, const char* argument, int ranks,
         tuttiDataType_t datatype)
      : start_(static_cast<std::byte*>(const_cast<void*>(buffer))), offsets_(1) {
    const std::size_t size = size_of(checked_type(datatype));
    for (const std::size_t count : std::span(&required(counts, argument), ranks)) {
      offsets_.push_back(offsets_.back() + count * size);
      if (count > kMaxBytes || offsets_.back() > kMaxBytes)
        fail(tuttiInvalidArgument, "{} make a buffer of more than 2^48 bytes.", argument);
    }
  }

  [[nodiscard]] std::byte* operator[](int rank) const { return start_ ? start_ + offsets_[rank] : nullptr; }
  [[nodiscard]] std::size_t bytes() const { return offsets_.back(); }
  [[nodiscard]] std::size_t bytes(int rank) const { return offsets_[rank + 1] - offsets_[rank]; }

  void refuse_overlap(const void* other, std::size_t other_bytes, std::string_view remedy) const {
    const auto mine = reinterpret_cast<std::uintptr_t>(start_);
    const auto theirs = reinterpret_cast<std::uintptr_t>(other);
    if (start_ && other && std::max(mine, theirs) < std::min(mine + bytes(), theirs + other_bytes))
      fail(tuttiInvalidArgument, "sendbuff and recvbuff overlap. Keep them apart{}.", remedy);
  }

 private:
  std::byte* start_;
  std::vector<std::size_t> offsets_;
};

// Each rank is the root for its own block. `own` is the buffer that holds only that.
void defer_one_for_each_root(tuttiComm_t comm, Arguments arguments, const void* own, const void* all,
                             const std::size_t* counts) {
  const tuttiComm::Use communicator(comm);
  const int rank = communicator->rank();
  const Blocks blocks(all, counts, "counts", communicator->ranks(), arguments.datatype);
  if (own != blocks[rank])
    blocks.refuse_overlap(own, blocks.bytes(rank), ", or call in place on this rank's block");
  for (int root = 0; root < communicator->ranks(); ++root) {
    arguments.root = root;
    arguments.count = counts[root];
    if (arguments.kind == Kind::reduce) {
      arguments.sendbuff = blocks[root];
    } else {
      arguments.recvbuff = blocks[root];
    }
    defer(comm, check(*communicator, arguments));
  }
}

void defer_all_to_all(tuttiComm_t comm, const Arguments& whole, const std::size_t* sendcounts,
                      const std::size_t* recvcounts) {
  const tuttiComm::Use communicator(comm);
  const int ranks = communicator->ranks();
  const Blocks input(whole.sendbuff, sendcounts, "sendcounts", ranks, whole.datatype);
  const Blocks output(whole.recvbuff, recvcounts, "recvcounts", ranks, whole.datatype);
  input.refuse_overlap(whole.recvbuff, output.bytes(), "");
  std::vector<Checked> transfers;
  for (int k = 0; k < ranks; ++k) {
    const int to = (communicator->rank() + k) % ranks;
    const int from = (communicator->rank() + ranks - k) % ranks;
    transfers.push_back(check(*communicator, {Kind::send, input[to], nullptr, sendcounts[to], whole.datatype,
                                              tuttiSum, to, whole.stream}));
    transfers.push_back(check(*communicator, {Kind::receive, nullptr, output[from], recvcounts[from],
                                              whole.datatype, tuttiSum, from, whole.stream}));
  }
  // It takes a number as an empty collective, so that ranks in another call are found out.
  defer(comm, check(*communicator, whole));
  // A rank with nothing to move cannot tell by its buffers which memory the others use. So where there is a
  // choice, empty transfers are left out.
  const bool has_choice = communicator->engine() != nullptr;
  for (Checked& transfer : transfers) {
    Call& call = transfer.operation.call;
    if (call.count == 0 && has_choice) continue;
    if (transfer.on_host) {
      call.tagged = 1;
      call.number = number_for_tag(kUnevenTag);
    }
    defer(comm, transfer);
  }
}

}  // namespace
}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiAllGatherV(const void* sendbuff, void* recvbuff, const size_t* counts,
                              tuttiDataType_t datatype, tuttiComm_t comm, tuttiStream_t stream) {
  return api::as_group(__func__, [&] {
    api::defer_one_for_each_root(
        comm, {tutti::Kind::broadcast, sendbuff, nullptr, 0, datatype, tuttiSum, 0, stream}, sendbuff,
        recvbuff, counts);
  });
}

tuttiResult_t tuttiReduceScatterV(const void* sendbuff, void* recvbuff, const size_t* counts,
                                  tuttiDataType_t datatype, tuttiRedOp_t op, tuttiComm_t comm,
                                  tuttiStream_t stream) {
  return api::as_group(__func__, [&] {
    api::defer_one_for_each_root(comm, {tutti::Kind::reduce, nullptr, recvbuff, 0, datatype, op, 0, stream},
                                 recvbuff, sendbuff, counts);
  });
}

tuttiResult_t tuttiAlltoAllV(const void* sendbuff, const size_t* sendcounts, void* recvbuff,
                             const size_t* recvcounts, tuttiDataType_t datatype, tuttiComm_t comm,
                             tuttiStream_t stream) {
  return api::as_group(__func__, [&] {
    api::defer_all_to_all(comm,
                          {tutti::Kind::all_to_all, sendbuff, recvbuff, 0, datatype, tuttiSum, 0, stream},
                          sendcounts, recvcounts);
  });
}
