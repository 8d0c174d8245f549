// A peer makes the tag matcher keep no more than it has sent.
#include "src/host/tag_matcher.hpp"

#include <gmock/gmock.h>
#include <sys/socket.h>

#include "transport/tcp/link.hpp"

namespace tutti::test {
namespace {

struct SocketPair final : Links {
  SocketPair() {
    std::array<int, 2> sockets{};
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets.data()), "make a socket pair");
    for (int rank = 0; rank < 2; ++rank) {
      std::vector<Descriptor> own;
      own.emplace_back(sockets.at(rank));
      ends.at(rank) = tcp::make_link(std::move(own), 1 - rank, slot_bytes());
    }
  }
  [[nodiscard]] std::size_t slot_bytes() const override { return 1 << 20; }
  Link* link(int peer, int /*channel*/) override { return ends.at(1 - peer).get(); }

  std::array<std::unique_ptr<Link>, 2> ends;
};

TEST(TagMatching, RefuseAShortFrameThatClaimsToFillASlot) {
  SocketPair links;
  ASSERT_TRUE(links.ends[1]->reserve(0));
  ASSERT_TRUE(links.ends[1]->commit(
      {.count = 1ULL << 40, .number = number_for_tag(1), .kind = Kind::send, .tagged = 1}));
  host::TagMatcher tag_matcher(links, 0, 2);
  Operation receive;
  receive.call = {.number = number_for_tag(2), .root = 1, .kind = Kind::receive, .tagged = 1};
  host::Task task;
  task.call = receive.call;
  tag_matcher.start(receive, task);
  EXPECT_THAT([&] { tag_matcher.advance(task); },
              testing::ThrowsMessage<LinkLost>(testing::HasSubstr("another length")));
}

}  // namespace
}  // namespace tutti::test
