#include "tests/conformance/workspace.hpp"

#include <stdexcept>

namespace tutti::conformance {
namespace {

constexpr std::size_t kGuardBytes = 128;
constexpr std::byte kGuard{0x5a};

}  // namespace

std::byte* Workspace::add(std::size_t bytes, std::size_t skew) {
  const std::size_t past_boundary = reinterpret_cast<std::uintptr_t>(arena_->memory() + used_) % kGuardBytes;
  const std::size_t start = used_ + 2 * kGuardBytes - past_boundary + skew;
  const std::size_t end = start + bytes + kGuardBytes;
  if (end > capacity_) throw std::length_error("the test's workspace is too small");
  std::byte* base = arena_->mirror();
  for (const std::span<std::byte> guard :
       {std::span(base + used_, base + start), std::span(base + start + bytes, base + end)}) {
    std::memset(guard.data(), static_cast<int>(kGuard), guard.size());
    guards_.emplace_back(guard);
  }
  used_ = end;
  return arena_->memory() + start;
}

std::byte* Workspace::mirror(const void* address) {
  return arena_->mirror() + (static_cast<const std::byte*>(address) - arena_->memory());
}

void Workspace::upload() {
  arena_->upload(uploaded_, used_ - uploaded_);
  uploaded_ = used_;
}

void Workspace::download() {
  static const std::vector<std::byte> kIntact(kOverhead, kGuard);
  arena_->download(0, uploaded_);
  for (std::size_t index = 0; index < guards_.size(); ++index) {
    EXPECT_TRUE(std::memcmp(guards_[index].data(), kIntact.data(), guards_[index].size()) == 0)
        << "bytes " << (index % 2 == 0 ? "before" : "after") << " buffer " << index / 2
        << " were overwritten";
  }
}

void Workspace::clear() {
  used_ = 0;
  uploaded_ = 0;
  guards_.clear();
}

void with_teams(const World& world, const std::function<void(test::Team&, Workspaces&)>& body) {
  // Made before any rank is through init, and freed after all have ended, when no kernel is waiting.
  Workspaces workspaces(world.ranks);
  test::on_ranks(
      world.layout, world.ranks,
      [&](test::Team& team) {
        SCOPED_TRACE(testing::Message()
                     << world.ranks << " ranks, " << world.layout << ", " << world.algorithm);
        body(team, workspaces);
      },
      [&](int rank, tuttiConfig_t& config) {
        workspaces[rank] = std::make_unique<Workspace>(rank, world.bytes);
        config.device = device_of(rank);
        config.algorithm = world.algorithm;
      });
}

void with_each_rank(const World& world, const std::function<void(test::Member&, Workspace&)>& body) {
  with_teams(world, [&](test::Team& team, Workspaces& workspaces) {
    ASSERT_EQ(team.members.size(), 1U);
    body(team.members.front(), *workspaces[team.members.front().rank]);
  });
}

}  // namespace tutti::conformance
