#include "src/bootstrap/unique_id.hpp"

#include <algorithm>
#include <bit>

#include "src/bootstrap/root.hpp"
#include "transport/socket/control_connection.hpp"
#include "transport/socket/process.hpp"
#include "tutti/detail/os/out_of_memory.hpp"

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
  std::array<char, 4> magic = {'t', 'u', 't', '2'};  // the last is the version of the handshake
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

std::uint32_t checksum_of(const Secret& secret) { return digest_of(secret.derive("checksum").public_name()); }

KeyServer open_key_server(const Secret& id_secret) {
  std::optional<FdServer> fd_server = FdServer::open(id_secret);
  if (!fd_server) fail(tuttiSystemError, "another program holds the socket {}.", unix_target(id_secret).name);
  return {id_secret, std::move(*fd_server), {}};
}

Error init_failure(int rank, const std::exception& error) {
  return {tuttiRemoteError, fmt::format("init: rank {} failed: {}", rank, as_error(error).what())};
}

// A root that is slow to answer must not delay this rank's own error.
void report_to_root(const BootstrapHandle& handle, int rank, const Error& error) noexcept try {
  const Time deadline = steady_now() + timeouts::kHandshake;
  Connector connector(targets_of(handle.root.value_or(Endpoint{})), root_secret(handle.secret),
                      ConnectionHeader::of(RootHeader{random_word(), rank}));
  ConnectResult result = connector.finish([&] {
    if (steady_now() > deadline) connector.time_out();
  });
  ControlConnection(std::move(result.socket)).send(ControlMessage::of(init_failure(rank, error)));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the root has ended, or cannot be reached
}

// Only a Unix socket names the user at its other end, and an abstract one stays within a network namespace.
Error explain_absent_maker(const BootstrapHandle& handle, int rank, const Unreachable& unreachable) {
  const std::string rule = fmt::format(
      "{} job is on one host, so it admits only its own user there. To admit others, give every rank, and "
      "the process that makes the id, the same TUTTI_SECRET.",
      handle.lacks_key ? "That process's" : "This rank's");
  if (handle.root && handle.root->netns_id != own_netns_id()) {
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
  const std::shared_ptr<SharedPort> port = SharedPort::open(options);
  const Endpoint& endpoint = port->endpoint();
  IdContents contents{.netns_id = endpoint.netns_id, .process = own_process(), .port = endpoint.port};
  std::copy_n(random_token().begin(), contents.key.size(), contents.key.begin());
  std::span<std::uint8_t> room = contents.addresses;
  for (const Address& address : endpoint.offered()) {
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
  std::optional<KeyServer> key_server;
  if (secret.empty()) key_server = open_key_server(whole);
  if (key_server && for_own_user) {
    const Token key = random_token();
    key_server->key = anonymous_memory(sizeof key);
    write_at(key_server->key, 0, std::as_bytes(std::span(key)), "keep the id's key");
    whole = whole.derive(key);
  }
  start_root(port, whole, std::move(key_server));
  return std::bit_cast<tuttiUniqueId>(contents);
}

void abandon(const BootstrapHandle& handle, int rank, const std::exception& error) noexcept {
  const Error failure = error_or_oom([&] { return init_failure(rank, error); });
  best_effort([&] { fail_root(handle.secret, failure); });
}

GrowIds::~GrowIds() {
  for (const BootstrapHandle& handle : handles_) {
    abandon(handle, rank_, error_or_oom([] {
              return Error(tuttiRemoteError,
                           "it made the id, and ended its communicator without growing it.");
            }));
  }
}

void GrowIds::add(const tuttiUniqueId& id, BootstrapHandle handle, int rank) {
  handles_.push_back(std::move(handle));
  latest_ = id;
  rank_ = rank;
}

bool is_genuine(const tuttiUniqueId& id) { return std::bit_cast<IdContents>(id).magic == IdContents{}.magic; }

BootstrapHandle handle_of(const tuttiUniqueId& id, std::string_view secret, int rank) {
  const auto contents = std::bit_cast<IdContents>(id);
  if (std::string_view(contents.magic.data(), 3) == "tut" && !is_genuine(id))
    fail(tuttiInvalidUsage,
         "init: rank {} has another version of Tutti than made the id. Install one version everywhere.",
         rank);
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

BootstrapHandle contact_maker(BootstrapHandle handle, int rank, const std::function<void()>& waiting) try {
  if (!handle.lacks_key && !handle.local_only) return handle;
  const Descriptor file = receive_fd(handle.secret, rank, waiting).attachment;
  if (!std::exchange(handle.lacks_key, false)) return handle;
  Token key{};
  checked(pread(file.get(), key.data(), sizeof key, 0), "read the id's key");
  handle.secret = handle.secret.derive(key);
  return handle;
} catch (const Unreachable& unreachable) {
  const Error error = explain_absent_maker(handle, rank, unreachable);
  // The other ranks would wait for this one for ever.
  if (handle.local_only) report_to_root(handle, rank, error);
  throw Error(error);
} catch (const std::exception&) {
  stop_root(handle.secret);
  throw;
}

}  // namespace tutti
