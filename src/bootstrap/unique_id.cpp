#include "src/bootstrap/unique_id.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "src/bootstrap/conversation.hpp"
#include "src/bootstrap/hub.hpp"
#include "src/bootstrap/process.hpp"

namespace tutti {
namespace {

// What a process needs, besides an id's bytes, in order to join.
enum class Guard : std::uint8_t {
  none,
  secret,    // the maker's TUTTI_SECRET
  own_user,  // a key that the maker gives only to its own user on its own host
};

struct IdContents {
  std::uint64_t reach = 0;
  std::array<unsigned char, 16> key{};
  std::array<char, 4> magic = {'t', 'u', 't', '1'};
  std::uint32_t process = 0;
  std::uint16_t port = 0;
  std::array<std::uint8_t, 89> addresses{};  // each after its length, 4 or 16, as many as fit
  Guard guard = Guard::none;
  std::uint32_t checksum = 0;  // of a guarded id's secret, so that a rank with another fails at once

  // A guarded id's secret depends on all its bytes, so nobody can divert the ranks' calls by altering it.
  [[nodiscard]] Secret secret(std::string_view given) const {
    Token padded{};
    std::ranges::copy(key, padded.begin());
    if (guard == Guard::none) return Secret(padded);
    return Secret(hash_of(given))
        .derive(hash_of({reinterpret_cast<const char*>(this), offsetof(IdContents, checksum)}));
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

void note_hub(const Secret& secret, const std::stop_source& hub) {
  const OwnHubs hubs;
  std::erase_if(*hubs, [](const auto& entry) { return entry.second.stop_requested(); });
  hubs->insert_or_assign(secret, hub);
}

std::uint32_t checksum_of(const Secret& secret) { return digest_of(secret.derive("checksum").public_name()); }

KeyHandout offer_key(const Secret& id_secret, const Token& key) {
  std::optional<Handout> handout = Handout::open(id_secret);
  if (!handout) fail(tuttiSystemError, "another program holds the socket {}.", unix_target(id_secret).name);
  Descriptor file = anonymous_memory(sizeof key);
  checked(write(file.get(), key.data(), sizeof key), "keep the id's key");
  return {std::move(*handout), std::move(file)};
}

void check_guard(const IdContents& contents, std::string_view secret, int rank) {
  const auto refuse = [&](std::string_view fault) {
    fail(tuttiInvalidUsage,
         "init: rank {} {}. Give every rank, and the process that makes the id, the same TUTTI_SECRET.", rank,
         fault);
  };
  if (contents.guard == Guard::secret && secret.empty())
    refuse("has no TUTTI_SECRET, but the id was made with one");
  if (contents.guard != Guard::secret && !secret.empty())
    refuse("has a TUTTI_SECRET, but the id was made with none");
  if (contents.guard != Guard::none && contents.checksum != checksum_of(contents.secret(secret)))
    refuse("has another TUTTI_SECRET than the id was made with, or the id was altered on its way");
}

}  // namespace

tuttiUniqueId make_unique_id(const ListenOptions& options, std::string_view secret, bool for_own_user) {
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
  if (for_own_user) contents.guard = Guard::own_user;
  if (!secret.empty()) contents.guard = Guard::secret;
  Secret whole = contents.secret(secret);
  if (contents.guard != Guard::none) contents.checksum = checksum_of(whole);
  const std::stop_source hub;
  note_hub(whole, hub);
  std::optional<KeyHandout> handout;
  if (contents.guard == Guard::own_user) {
    const Token key = random_token();
    handout = offer_key(whole, key);
    whole = whole.derive(key);
    note_hub(whole, hub);
  }
  open_hub(std::move(listener.sockets), whole, hub, std::move(handout));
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

Ticket ticket_of(const tuttiUniqueId& id, std::string_view secret, int rank) {
  const auto contents = std::bit_cast<IdContents>(id);
  if (!is_genuine(id)) {
    fail(tuttiInvalidArgument,
         "commId did not come from tuttiGetUniqueId. Pass all {} bytes of one rank's id to the others.",
         sizeof id);
  }
  check_guard(contents, secret, rank);
  Endpoint hub{.reach = contents.reach, .port = contents.port};
  for (std::span<const std::uint8_t> rest = contents.addresses;
       !rest.empty() && (rest[0] == 4 || rest[0] == 16) && rest[0] < rest.size();
       rest = rest.subspan(1 + rest[0])) {
    Address address = Address::any_ipv4();
    std::ranges::copy(rest.subspan(1, rest[0]), address.bytes.end() - rest[0]);
    hub.add(address);
  }
  return {contents.secret(secret), hub, contents.process, contents.guard == Guard::own_user};
}

Ticket fetch_key(Ticket ticket, int rank, const std::function<void()>& waiting) try {
  if (!std::exchange(ticket.lacks_key, false)) return ticket;
  const Descriptor file = fetch(ticket.secret, rank, waiting).attachment;
  Token key{};
  checked(pread(file.get(), key.data(), sizeof key, 0), "read the id's key");
  ticket.secret = ticket.secret.derive(key);
  return ticket;
} catch (const Unreachable& unreachable) {
  fail(tuttiRemoteError,
       "init: rank {} cannot reach the process that made the id: tried {}. That process must live until all "
       "ranks have joined, and an id serves only one init. Its job is on one host, so it admits only its own "
       "user there. To admit others, give every rank the same TUTTI_SECRET.",
       rank, unreachable.tried);
} catch (const std::exception&) {
  discard(ticket);
  throw;
}

}  // namespace tutti
