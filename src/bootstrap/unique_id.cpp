#include "src/bootstrap/unique_id.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "src/bootstrap/conversation.hpp"
#include "src/bootstrap/hub.hpp"
#include "src/bootstrap/process.hpp"

namespace tutti {
namespace {

struct IdContents {
  std::uint64_t reach = 0;
  std::array<unsigned char, 16> key{};
  std::array<char, 4> magic = {'t', 'u', 't', '1'};
  std::uint32_t process = 0;
  std::uint16_t port = 0;
  std::array<std::uint8_t, 94> addresses{};  // each after its length, 4 or 16, as many as fit

  [[nodiscard]] Secret secret() const {
    Token padded{};
    std::ranges::copy(key, padded.begin());
    return Secret(padded);
  }
};
static_assert(sizeof(IdContents) == sizeof(tuttiUniqueId));

// Of the ids that this process has made.
using OwnHubs = PerProcess<std::map<Secret, std::stop_source>>;

std::optional<std::stop_source> own_open_hub(const Ticket& ticket) {
  if (ticket.hub_process != own_process()) return std::nullopt;
  const OwnHubs hubs;
  const auto found = hubs->find(ticket.secret);
  return found == hubs->end() || found->second.stop_requested() ? std::nullopt : std::optional(found->second);
}

std::stop_source note_hub(const Secret& secret) {
  const OwnHubs hubs;
  std::erase_if(*hubs, [](const auto& entry) { return entry.second.stop_requested(); });
  return (*hubs)[secret];
}

}  // namespace

tuttiUniqueId make_unique_id(const ListenOptions& options) {
  Listener listener = listen_on_tcp(options);
  IdContents contents{
      .reach = listener.endpoint.reach, .process = own_process(), .port = listener.endpoint.port};
  std::copy_n(random_token().begin(), contents.key.size(), contents.key.begin());
  std::span<std::uint8_t> room = contents.addresses;
  for (const Address& address : listener.endpoint.offered()) {
    const std::uint8_t length = address.is_ipv4() ? 4 : 16;
    if (room.size() <= length) continue;
    room[0] = length;
    std::ranges::copy(std::span(address.bytes).last(length), &room[1]);
    room = room.subspan(1 + length);
  }
  open_hub(std::move(listener.socket), contents.secret(), note_hub(contents.secret()));
  return std::bit_cast<tuttiUniqueId>(contents);
}

void discard(const Ticket& ticket) {
  if (std::optional<std::stop_source> hub = own_open_hub(ticket)) hub->request_stop();
}

void abandon(const Ticket& ticket, int rank, const std::exception& error) noexcept try {
  if (!ticket.hub || !own_open_hub(ticket)) return;
  Conversation(Dial(targets_of(*ticket.hub), hub_secret(ticket.secret)).finish([] {}).socket)
      .say(Remark::of(
          Error(tuttiRemoteError, fmt::format("init: rank {} failed: {}", rank, as_error(error).what()))));
} catch (...) {  // NOLINT(bugprone-empty-catch): the hub has just ended, or it runs short too and hangs up
}

bool is_genuine(const tuttiUniqueId& id) { return std::bit_cast<IdContents>(id).magic == IdContents{}.magic; }

Ticket ticket_of(const tuttiUniqueId& id) {
  const auto contents = std::bit_cast<IdContents>(id);
  if (!is_genuine(id)) {
    fail(tuttiInvalidArgument,
         "commId did not come from tuttiGetUniqueId. Pass all {} bytes of one rank's id to the others.",
         sizeof id);
  }
  Endpoint hub{.reach = contents.reach, .port = contents.port};
  for (std::span<const std::uint8_t> rest = contents.addresses;
       !rest.empty() && (rest[0] == 4 || rest[0] == 16) && rest[0] < rest.size();
       rest = rest.subspan(1 + rest[0])) {
    Address address = Address::any_ipv4();
    std::ranges::copy(rest.subspan(1, rest[0]), address.bytes.end() - rest[0]);
    hub.add(address);
  }
  return {contents.secret(), hub, contents.process};
}

}  // namespace tutti
