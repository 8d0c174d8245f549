// Turns one rank's calls into the kernel's tasks: picks the program, the protocol and the tiling. All three
// follow from the call alone, so ranks that agree on the call agree on them.
#pragma once

#include <cstdint>
#include <vector>

#include "algorithms/catalogue.hpp"
#include "cuda/memory/geometry.hpp"
#include "cuda/program.hpp"
#include "transport/oob.hpp"

namespace tutti::cuda {

// A rank's queues are numbered from the collectives', and then by how far ahead a send goes or how far behind
// a receive comes from. Jobs start in that order, so the ranks of an all-to-all do not all crowd one peer.
constexpr int queue_count(int ranks) { return 1 + 2 * ranks; }
constexpr int queue_of(const Call& call, int rank, int ranks) {
  if (is_collective(call.kind)) return 0;
  return call.kind == Kind::send ? 1 + 2 * ((call.root - rank + ranks) % ranks)
                                 : 2 + 2 * ((rank - call.root + ranks) % ranks);
}
// Each job has a slot for its status and its cursor, by queue and then stripe.
constexpr int first_slot_of(int queue, const Geometry& geometry) {
  return queue == 0 ? 0 : geometry.stripes + (queue - 1) * geometry.pair_stripes;
}

class TaskMaker {
 public:
  // Where the rank's state lies on its GPU.
  struct Addresses {
    const std::uint64_t* programs = nullptr;
    FifoEnd* fifo_ends = nullptr;
    Queue* queues = nullptr;
    const DeviceComm* comm = nullptr;
  };

  // Called by all ranks together. Compiles all the rank's programs into `table`.
  TaskMaker(Oob& oob, const Layout& layout, const Geometry& geometry, const Tuning& tuning,
            ProgramTable& table);
  void set_addresses(const Addresses& addresses) { addresses_ = addresses; }

  // These tasks have no buffers yet.
  [[nodiscard]] Task collective(const Call& call, const Algorithm& algorithm, Factor premultiplier) const;
  // Turns a collective's task into that of its uneven form, and adds its blocks to those of the launch.
  void make_uneven(Task& task, const Call& call, const Algorithm& algorithm, const UnevenBlocks& uneven,
                   std::vector<UnevenBlock>& blocks) const;
  [[nodiscard]] Task transfer(const Call& call) const;  // a send or receive with another rank
  [[nodiscard]] Task copy(std::size_t bytes) const;

 private:
  // What any rank's schedule of an algorithm needs, with any root.
  struct Needs {
    int scratch_blocks = 0;
    bool second_channel = false;
  };
  struct Row {
    std::vector<Program> by_root;
    Needs needs;

    [[nodiscard]] const Program& program_for(const Call& call) const {
      return by_root[has_root(call.kind) ? call.root : 0];
    }
  };
  static void raise(Needs& needs, const Schedule& schedule, int ranks);
  // How a call's blocks are cut and sent.
  struct Protocol {
    Tiling tiling;
    bool ll = false;
  };
  [[nodiscard]] const Row& row_of(const Algorithm& algorithm) const {
    return rows_[&algorithm - all_algorithms().data()];
  }
  [[nodiscard]] int stripes_of(const Call& call) const {
    return is_collective(call.kind) ? geometry_.stripes : geometry_.pair_stripes;
  }
  [[nodiscard]] Protocol protocol_for(const Program& program, const Call& call, FifoShape shape,
                                      std::uint64_t wanted_stripes) const;
  [[nodiscard]] Protocol protocol_for(const Row& row, const Call& call) const;
  [[nodiscard]] Task task_of(const Program& program, const Call& call, const Protocol& protocol) const;

  int rank_;
  int ranks_;
  Geometry geometry_;
  std::uint64_t stripe_bytes_;
  Addresses addresses_;
  std::vector<Row> rows_;           // in the order of all_algorithms()
  std::vector<Program> transfers_;  // by queue, and then by log2 of the messages in a stage
  Program copy_;
};

}  // namespace tutti::cuda
