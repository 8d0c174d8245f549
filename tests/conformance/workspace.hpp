// One rank's buffers in the memory under test, each between guard bytes.
#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "tests/conformance/arena.hpp"
#include "tests/conformance/ranks.hpp"

namespace tutti::conformance {

class Workspace {
 public:
  // The most that add() takes beyond the buffer's own bytes.
  static constexpr std::size_t kOverhead = 512;

  Workspace(int rank, std::size_t bytes) : arena_(make_arena(rank, bytes)), capacity_(bytes) {}

  tuttiStream_t stream() { return arena_->stream(); }

  // A buffer `skew` bytes (under 128) past a 128-byte boundary. Fill its mirror, then upload().
  std::byte* add(std::size_t bytes, std::size_t skew = 0);
  std::byte* mirror(const void* address);
  // Copies the buffers added since the last upload.
  void upload();
  // Waits for the stream, refreshes every mirror, and checks every guard.
  void download();
  void clear();

  template <class T>
  T* put(const std::vector<T>& values) {
    std::byte* address = add(values.size() * sizeof(T));
    std::memcpy(mirror(address), values.data(), values.size() * sizeof(T));
    upload();
    return reinterpret_cast<T*>(address);
  }

  template <class T>
  std::vector<T> get(const T* address, std::size_t count) {
    download();
    std::vector<T> values(count);
    std::memcpy(values.data(), mirror(address), count * sizeof(T));
    return values;
  }

  template <class T>
  void set(T* address, T value) {
    std::memcpy(mirror(address), &value, sizeof(T));
    arena_->upload(mirror(address) - arena_->mirror(), sizeof(T));
  }

 private:
  std::unique_ptr<Arena> arena_;
  std::size_t capacity_;
  std::size_t used_ = 0;
  std::size_t uploaded_ = 0;
  std::vector<std::span<const std::byte>> guards_;
};

struct World {
  int ranks = 1;
  test::Layout layout = test::Layout::threads;
  const char* algorithm = "auto";
  std::size_t bytes = 1 << 16;  // of each rank's workspace
};

// Indexed by rank. Holds only this process's ranks.
using Workspaces = std::vector<std::unique_ptr<Workspace>>;

void with_teams(const World& world, const std::function<void(test::Team&, Workspaces&)>& body);
// For a body that drives one rank.
void with_each_rank(const World& world, const std::function<void(test::Member&, Workspace&)>& body);

}  // namespace tutti::conformance
