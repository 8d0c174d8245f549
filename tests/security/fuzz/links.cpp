// The input is what a peer sends over a link.
#include <cstring>
#include <vector>

#include "cuda/proxy/connection.hpp"
#include "tests/security/fuzz/targets.hpp"
#include "transport/tcp/link.hpp"

namespace tutti::fuzz {
namespace {

constexpr std::size_t kSlotBytes = 9 << 10;  // more than is read ahead

std::unique_ptr<Link> link_over(Descriptor socket) {
  std::vector<Descriptor> sockets;
  sockets.push_back(std::move(socket));
  return tcp::make_link(std::move(sockets), 1, kSlotBytes);
}

// Holds the message to the first frame of the stream, and consumes that.
void expect_frame(const Message& message, std::string_view& stream) {
  struct {
    std::uint64_t bytes;
    Call call;
  } header{};
  take(stream, sizeof header).copy(reinterpret_cast<char*>(&header), sizeof header);
  require(header.bytes <= kSlotBytes && is_valid(header.call), "a garbled header is refused");
  const std::string slot(reinterpret_cast<const char*>(message.data), kSlotBytes);
  require(*message.call == header.call && stream.size() >= header.bytes &&
              slot.starts_with(take(stream, header.bytes)),
          "a message is what was sent");
  if (sizeof header + header.bytes <= 8 << 10) take(stream, -header.bytes % 8);
}

}  // namespace

void frames(std::string_view input) try {
  const std::size_t piece = 1 + 64 * take_byte(input);
  // Zeros would be empty frames. These bytes fill a large payload, and then end the link.
  const std::string stream = std::string(input) + std::string(kSlotBytes, '\x7f');
  auto [near, far] = socket_pair();
  const std::unique_ptr<Link> link = link_over(std::move(near));
  const Call expected{};
  std::vector<std::byte> place(kSlotBytes);
  for (std::string_view unsent = stream, unread = stream; !unsent.empty();) {
    feed(far, take(unsent, piece));
    for (Message message; (message = link->peek({&expected, place.data(), place.size()})).call;
         link->release())
      expect_frame(message, unread);
  }
} catch (const LinkLost& loss) {
  require(std::string_view(loss.what()).find("garbled") != std::string::npos,
          "a link is lost only over a garbled header");
}

void proxy(std::string_view input) try {
  constexpr cuda::Geometry kGeometry{2, 1, {{{2, 64, 512}, {2, 64, 128}, {8, 64, 256}}}};
  auto [near, far] = socket_pair();
  const std::unique_ptr<Link> link = link_over(std::move(near));
  const std::unique_ptr<Link> peer = link_over(std::move(far));
  std::vector<std::byte> inbox(kGeometry.inbox_bytes());
  std::vector<std::byte> outbox = inbox;
  cuda::ProxyConnection proxy(1, {inbox.data(), outbox.data(), true}, kGeometry, 200);
  while (!input.empty()) {
    const std::string_view piece = take(input, take_byte(input));
    std::byte* room = peer->reserve(piece.size());
    if (!room) return;
    std::memcpy(room, piece.data(), piece.size());
    peer->commit({.count = piece.size(), .kind = Kind::send});
    proxy.step(*link);
  }
} catch (const LinkLost& loss) {
  require(std::string_view(loss.what()).find("garbled") != std::string::npos,
          "a link is lost only over a garbled message");
}

}  // namespace tutti::fuzz
