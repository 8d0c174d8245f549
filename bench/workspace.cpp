#include "bench/workspace.hpp"

#include <algorithm>
#include <chrono>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti::bench {
namespace {

class HostWorkspace final : public Workspace {
 public:
  HostWorkspace(int ranks, std::size_t capacity) {
    for (int local = 0; local < ranks; ++local) {
      void* start = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      checked(start == MAP_FAILED ? -1 : 0, fmt::format("allocate {} bytes for buffers", capacity));
      memory_.emplace_back(static_cast<std::byte*>(start), Unmap{capacity});
    }
  }

  std::byte* memory(int local) override { return memory_[local].get(); }
  tuttiStream_t stream(int) override { return nullptr; }
  void write(int, std::span<std::byte> place,
             const std::function<void(std::span<std::byte>)>& fill) override {
    fill(place);
  }
  std::span<const std::byte> read(int, std::span<const std::byte> place) override { return place; }

  TimedRun prepare(std::function<void()> issue) override {
    return [issue = std::move(issue)] {
      const auto start = std::chrono::steady_clock::now();
      issue();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
  }

 private:
  std::vector<Mapping> memory_;
};

}  // namespace

std::unique_ptr<Workspace> host_workspace(int ranks, std::size_t capacity) {
  return std::make_unique<HostWorkspace>(ranks, capacity);
}

Buffers::Buffers(Workspace& workspace, int local, int rank, const Cell& cell)
    : workspace_(&workspace), local_(local), rank_(rank) {
  const Kind kind = cell.call.kind;
  const auto place = [&](std::byte* start, bool per_rank) {
    const std::size_t bytes = per_rank ? cell.bytes() : cell.block_bytes();
    // In place, the smaller buffer is this rank's block of the larger.
    return std::span(cell.in_place && bytes < cell.bytes() ? start + rank * bytes : start, bytes);
  };
  std::byte* first = workspace.memory(local);
  std::byte* second = cell.in_place ? first : first + workspace_bytes(cell.bytes(), true);
  const bool is_root = rank == cell.call.root;
  if (uses_input(kind, is_root)) input_ = place(first, input_per_rank(kind));
  if (uses_output(kind, is_root)) output_ = place(second, output_per_rank(kind));
}

void Buffers::fill(const Pattern& pattern) const {
  workspace_->write(local_, output_, [&](std::span<std::byte> data) { pattern.poison(rank_, data); });
  workspace_->write(local_, input_, [&](std::span<std::byte> data) { pattern.write_input(rank_, data); });
}

void Buffers::clear_input() const {
  workspace_->write(local_, input_, [](std::span<std::byte> data) { std::ranges::fill(data, std::byte{0}); });
}

}  // namespace tutti::bench
