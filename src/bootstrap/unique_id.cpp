#include "src/bootstrap/unique_id.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <map>

#include "src/bootstrap/root.hpp"
#include "transport/socket/control_connection.hpp"
#include "transport/socket/process.hpp"

namespace tutti {
namespace {

// What a process needs, besides an id's bytes, in order to join.
enum class Guard : std::uint8_t {
  none,
  secret,    // the maker's TUTTI_SECRET
  own_user,  // a key that the maker gives only to its own user on its own host
};

struct IdContents {
  std::uint64_t netns_id = 0;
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
using OwnRoots = PerProcess<std::map<Secret, std::stop_source>>;

std::optional<std::stop_source> own_open_hub(const BootstrapHandle& ticket) {
  if (ticket.root_process != own_process()) return std::nullopt;
  const OwnRoots hubs;
  const auto found = hubs->find(ticket.secret);
  return found == hubs->end() || found->second.stop_requested() ? std::nullopt : std::optional(found->second);
}

void note_hub(const Secret& secret, const std::stop_source& root) {
  const OwnRoots hubs;
  std::erase_if(*hubs, [](const auto& entry) { return entry.second.stop_requested(); });
  hubs->insert_or_assign(secret, root);
}

std::uint32_t checksum_of(const Secret& secret) { return digest_of(secret.derive("checksum").public_name()); }

KeyServer open_key_server(const Secret& id_secret) {
  std::optional<FdServer> fd_server = FdServer::open(id_secret);
  if (!fd_server) fail(tuttiSystemError, "another program holds the socket {}.", unix_target(id_secret).name);
  return {std::move(*fd_server), {}};
}

// Fails the init of all who wait at the hub. `waiting` runs before each sleep, and may throw.
void report_to_hub(const BootstrapHandle& ticket, int rank, const std::exception& error,
                   const std::function<void()>& waiting) noexcept try {
  if (!ticket.root) return;
  ControlConnection(Connector(targets_of(*ticket.root), root_secret(ticket.secret)).finish(waiting).socket)
      .send(ControlMessage::of(
          Error(tuttiRemoteError, fmt::format("init: rank {} failed: {}", rank, as_error(error).what()))));
} catch (...) {  // NOLINT(bugprone-empty-catch): the hub has just ended, or it runs short too and hangs up
}

// Only a Unix socket names the user at its other end, and an abstract one stays within a network namespace.
Error explain_absent_maker(const BootstrapHandle& ticket, int rank, const Unreachable& unreachable) {
  const std::string rule = fmt::format(
      "{} job is on one host, so it admits only its own user there. To admit others, give every rank, and "
      "the process that makes the id, the same TUTTI_SECRET.",
      ticket.lacks_key ? "That process's" : "This rank's");
  if (ticket.root && ticket.root->netns_id != own_netns_id()) {
    return {tuttiInvalidUsage,
            fmt::format(
                "init: rank {} cannot check the user of the process that made the id, which is on another "
                "host or in a separate network namespace, such as another container's. {}",
                rank, rule)};
  }
  return {tuttiRemoteError,
          fmt::format(
              "init: rank {} cannot reach the process that made the id: tried {}. That process is another "
              "user's, or has ended, or its id has served an init already. {}",
              rank, unreachable.tried, rule)};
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
      .netns_id = listener.endpoint.netns_id, .process = own_process(), .port = listener.endpoint.port};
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
  const std::stop_source root;
  note_hub(whole, root);
  std::optional<KeyServer> fd_server;
  if (secret.empty()) fd_server = open_key_server(whole);
  if (fd_server && for_own_user) {
    const Token key = random_token();
    fd_server->key = anonymous_memory(sizeof key);
    write_at(fd_server->key, 0, std::as_bytes(std::span(key)), "keep the id's key");
    whole = whole.derive(key);
    note_hub(whole, root);
  }
  start_root(std::move(listener.sockets), whole, root, std::move(fd_server));
  return std::bit_cast<tuttiUniqueId>(contents);
}

void discard(const BootstrapHandle& ticket) {
  if (std::optional<std::stop_source> root = own_open_hub(ticket)) root->request_stop();
}

void abandon(const BootstrapHandle& ticket, int rank, const std::exception& error) noexcept {
  if (own_open_hub(ticket)) report_to_hub(ticket, rank, error, [] {});
}

bool is_genuine(const tuttiUniqueId& id) { return std::bit_cast<IdContents>(id).magic == IdContents{}.magic; }

BootstrapHandle handle_of(const tuttiUniqueId& id, std::string_view secret, int rank) {
  const auto contents = std::bit_cast<IdContents>(id);
  if (!is_genuine(id)) {
    fail(tuttiInvalidArgument,
         "commId did not come from tuttiGetUniqueId. Pass all {} bytes of one rank's id to the others.",
         sizeof id);
  }
  check_guard(contents, secret, rank);
  Endpoint root{.netns_id = contents.netns_id, .port = contents.port};
  for (std::span<const std::uint8_t> rest = contents.addresses;
       !rest.empty() && (rest[0] == 4 || rest[0] == 16) && rest[0] < rest.size();
       rest = rest.subspan(1 + rest[0])) {
    Address address = Address::any_ipv4();
    std::ranges::copy(rest.subspan(1, rest[0]), address.bytes.end() - rest[0]);
    root.add(address);
  }
  return {contents.secret(secret), root, contents.process, contents.guard == Guard::own_user};
}

BootstrapHandle contact_maker(BootstrapHandle ticket, int rank, const std::function<void()>& waiting) try {
  if (!ticket.lacks_key && !ticket.local_only) return ticket;
  const Descriptor file = receive_fd(ticket.secret, rank, waiting).attachment;
  if (!std::exchange(ticket.lacks_key, false)) return ticket;
  Token key{};
  checked(pread(file.get(), key.data(), sizeof key, 0), "read the id's key");
  ticket.secret = ticket.secret.derive(key);
  return ticket;
} catch (const Unreachable& unreachable) {
  const Error error = explain_absent_maker(ticket, rank, unreachable);
  // The other ranks would wait for this one for ever. A hub that is slow to answer must not delay the error.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  if (ticket.local_only) {
    report_to_hub(ticket, rank, error, [&] {
      if (std::chrono::steady_clock::now() > deadline) throw Error(error);
    });
  }
  throw Error(error);
} catch (const std::exception&) {
  discard(ticket);
  throw;
}

}  // namespace tutti
