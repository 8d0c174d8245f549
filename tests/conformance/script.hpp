// Makes described calls through the C API, and holds every byte of their buffers to the reference.
#pragma once

#include <span>
#include <vector>

#include "tests/conformance/reference.hpp"
#include "tests/conformance/workspace.hpp"

namespace tutti::conformance {

struct Arguments {
  const void* sendbuff = nullptr;
  void* recvbuff = nullptr;  // also tuttiBcast's buff
  std::size_t count = 0;
  tuttiDataType_t datatype = tuttiInt32;
  tuttiRedOp_t op = tuttiSum;
  int root = 0;  // also the peer
  tuttiComm_t comm = nullptr;
  tuttiStream_t stream = nullptr;
};
tuttiResult_t invoke(Kind kind, const Arguments& arguments);

// One rank's share of one call. Upload the workspace before issue(), and download it before check().
class Part {
 public:
  Part(const Reference& reference, int rank, Workspace& workspace);

  tuttiResult_t issue(tuttiComm_t comm) const;
  // Outputs must be right, and all else as it was.
  [[nodiscard]] testing::AssertionResult check() const;
  [[nodiscard]] std::span<const std::byte> output() const;

 private:
  // `count` elements of a repeating pattern, starting at its element `first`.
  struct Block {
    const Pattern* pattern;
    std::size_t first = 0;
  };
  struct Buffer {
    const char* name;
    std::byte* address;
    std::vector<Block> expected;
  };

  [[nodiscard]] Block result(int block) const;
  void add_in_place(const std::vector<Block>& input, const std::vector<Block>& output, bool writes);
  std::byte* add(const char* name, const std::vector<Block>& before, std::vector<Block> after, int skew);
  [[nodiscard]] testing::AssertionResult check(const Buffer& buffer, std::size_t block) const;

  const Reference* reference_;
  int rank_;
  Workspace* workspace_;
  std::vector<Buffer> buffers_;
  std::byte* input_ = nullptr;
  std::byte* output_ = nullptr;
  std::byte* resident_scalar_ = nullptr;
};

// Makes one call as the rank that `comm` says it is, and checks it.
void expect_right(tuttiComm_t comm, Workspace& workspace, const Call& call);
// The same, with a small all-reduce.
void expect_usable(tuttiComm_t comm, Workspace& workspace);

using Script = std::vector<Call>;
// Sees each checked part, on its rank's thread.
using Observer = std::function<void(std::size_t call, int rank, const Part& part)>;

// Makes a communicator and plays the calls on it, many back to back between checks. Each call gets a
// seed of its own, and each collective must take the route that the world's algorithm names.
void play(World world, const Script& script, const Observer& observe = {});

// The calls that this memory has time for. `phase` varies the choice.
Script thinned(const Script& script, int phase, int thinning = effort().thinning);

}  // namespace tutti::conformance
