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
  void confirm_zero_copy(int /*sender*/) override {}

  std::array<std::unique_ptr<Link>, 2> ends;
};

TEST(TagMatching, RefuseAShortFrameThatClaimsToFillASlot) {
  SocketPair links;
  ASSERT_TRUE(links.ends[1]->reserve(0));
  ASSERT_TRUE(links.ends[1]->commit(
      {.count = 1ULL << 40, .number = number_for_tag(1), .kind = Kind::send, .tagged = 1}));
  host::OpenLinks open_links(links, 2);
  host::TagMatcher tag_matcher(open_links, 0, 2);
  host::Task receive;
  receive.call = {.number = number_for_tag(2), .root = 1, .kind = Kind::receive, .tagged = 1};
  std::vector<host::Task*> ended;
  tag_matcher.start(receive, ended);
  tag_matcher.pull(ended);
  tag_matcher.describe_wait(receive);
  EXPECT_THAT(receive.loss.value_or(LinkLost(1, "none")).what(), testing::HasSubstr("another length"));
}

}  // namespace
}  // namespace tutti::test
