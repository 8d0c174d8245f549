#include "tests/faults/trial.hpp"

#include <vector>

#include "tests/faults/child.hpp"

namespace tutti::faults {
namespace {

using Word = std::uint32_t;
constexpr std::size_t kGuard = 16;
constexpr Word kUntouched = 0xdeadbeef;

// Linear in the rank, so that a sum needs no loop.
Word input_at(const Trial& trial, int rank, std::size_t index) {
  return (static_cast<Word>(index) + trial.salt) * 2654435761U * (2 * rank + 1);
}

Word output_at(const Trial& trial, int rank, int ranks, std::size_t block, std::size_t index) {
  const std::size_t own = rank * trial.count + index;
  const Word odd_numbers = ranks * ranks;
  switch (trial.kind) {
    case Trial::broadcast:
      return input_at(trial, trial.root, index);
    case Trial::scatter:
      return input_at(trial, trial.root, own);
    case Trial::gather:
      return rank == trial.root ? input_at(trial, block, index) : kUntouched;
    case Trial::reduce:
      return rank == trial.root ? input_at(trial, 0, index) * odd_numbers : kUntouched;
    case Trial::all_gather:
      return input_at(trial, block, index);
    case Trial::all_reduce:
      return input_at(trial, 0, index) * odd_numbers;
    case Trial::reduce_scatter:
      return input_at(trial, 0, own) * odd_numbers;
    case Trial::all_to_all:
      return input_at(trial, block, own);
    default:
      return input_at(trial, (rank + ranks - trial.root) % ranks, index);
  }
}

tuttiResult_t call(const Trial& trial, const Word* in, Word* out, int rank, int ranks, tuttiComm_t comm) {
  const auto [kind, count, root, salt] = trial;
  switch (kind) {
    case Trial::broadcast:
      return tuttiBroadcast(in, out, count, tuttiUint32, root, comm, nullptr);
    case Trial::scatter:
      return tuttiScatter(in, out, count, tuttiUint32, root, comm, nullptr);
    case Trial::gather:
      return tuttiGather(in, out, count, tuttiUint32, root, comm, nullptr);
    case Trial::reduce:
      return tuttiReduce(in, out, count, tuttiUint32, tuttiSum, root, comm, nullptr);
    case Trial::all_gather:
      return tuttiAllGather(in, out, count, tuttiUint32, comm, nullptr);
    case Trial::all_reduce:
      return tuttiAllReduce(in, out, count, tuttiUint32, tuttiSum, comm, nullptr);
    case Trial::reduce_scatter:
      return tuttiReduceScatter(in, out, count, tuttiUint32, tuttiSum, comm, nullptr);
    case Trial::all_to_all:
      return tuttiAlltoAll(in, out, count, tuttiUint32, comm, nullptr);
    default:
      tuttiGroupStart();
      tuttiSend(in, count, tuttiUint32, (rank + root) % ranks, comm, nullptr);
      tuttiRecv(out, count, tuttiUint32, (rank + ranks - root) % ranks, comm, nullptr);
      return tuttiGroupEnd();
  }
}

}  // namespace

tuttiResult_t Trial::run(tuttiComm_t comm) const {
  int rank = 0;
  int ranks = 0;
  require(tuttiCommUserRank(comm, &rank));
  require(tuttiCommCount(comm, &ranks));
  const std::size_t inputs = kind == scatter || kind == reduce_scatter || kind == all_to_all ? ranks : 1;
  const std::size_t outputs = kind == gather || kind == all_gather || kind == all_to_all ? ranks : 1;
  std::vector<Word> in(inputs * count);
  for (std::size_t i = 0; i < in.size(); ++i) in[i] = input_at(*this, rank, i);
  std::vector<Word> out(outputs * count + 2 * kGuard, kUntouched);

  const tuttiResult_t result = call(*this, in.data(), &out[kGuard], rank, ranks, comm);
  bool right = true;
  for (std::size_t i = 0; i < kGuard; ++i) right &= out[i] == kUntouched && out.rbegin()[i] == kUntouched;
  for (std::size_t block = 0; block < outputs && result == tuttiSuccess; ++block) {
    for (std::size_t i = 0; i < count; ++i)
      right &= out[kGuard + block * count + i] == output_at(*this, rank, ranks, block, i);
  }
  if (!right) {
    fail(tuttiInternalError, "wrong result on rank {} of {}: call of kind {}, count {}, root {}", rank, ranks,
         static_cast<int>(kind), count, root);
  }
  return result;
}

}  // namespace tutti::faults
