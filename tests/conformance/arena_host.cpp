#include <cstdlib>
#include <vector>

#include "tests/conformance/arena.hpp"

namespace tutti::conformance {
namespace {

class HostArena final : public Arena {
 public:
  explicit HostArena(std::size_t bytes) : bytes_(bytes) {}

  std::byte* memory() override { return bytes_.data(); }
  std::byte* mirror() override { return bytes_.data(); }
  tuttiStream_t stream() override { return nullptr; }
  void upload(std::size_t, std::size_t) override {}
  void download(std::size_t, std::size_t) override {}

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace

std::unique_ptr<Arena> make_arena(int, std::size_t bytes) { return std::make_unique<HostArena>(bytes); }

int device_of(int) { return TUTTI_NO_DEVICE; }

std::optional<std::string> prepare_memory() { return std::nullopt; }

Effort effort() {
  if (std::getenv("SOFT_ROCE_GUEST")) return {4, 7, 3 << 19, 10};  // an emulated processor
  return kSanitized ? Effort{13, 5, 3 << 20, 20} : Effort{13, 1, 6 << 20, 100};
}

}  // namespace tutti::conformance
