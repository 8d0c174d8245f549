#include "src/bootstrap/unique_id.hpp"

#include <algorithm>
#include <bit>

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

void tell_own_hub(const Ticket& ticket, const Remark& remark) try {
  if (!ticket.hub || ticket.hub_process != own_process()) return;
  Dial dial(targets_of(*ticket.hub), hub_secret(ticket.secret));
  for (Waits waits;; waits.sleep()) {
    if (std::optional<Answer> answer = dial.step(waits))
      return Conversation(std::move(answer->socket)).say(remark);
  }
} catch (const Unreachable&) {  // NOLINT(bugprone-empty-catch): it has ended already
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
  open_hub(std::move(listener.socket), contents.secret());
  return std::bit_cast<tuttiUniqueId>(contents);
}

void discard(const Ticket& ticket) { tell_own_hub(ticket, {Remark::Topic::all_arrived}); }

void abandon(const Ticket& ticket, int rank, const std::exception& error) noexcept try {
  tell_own_hub(ticket, Remark::of(Error(tuttiRemoteError, fmt::format("init: rank {} failed: {}", rank,
                                                                      as_error(error).what()))));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the hub then runs short too, and hangs up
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
  return {contents.secret(), hub, false, contents.process};
}

}  // namespace tutti
