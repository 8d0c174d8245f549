#include "src/bootstrap/launcher/rendezvous.hpp"

#include <netdb.h>

#include <algorithm>
#include <bit>

#include "src/bootstrap/launcher/pmi.hpp"
#include "src/bootstrap/root.hpp"
#include "src/bootstrap/unique_id.hpp"

namespace tutti::launcher {
namespace {

// Below the ports that Linux gives to outgoing connections.
constexpr unsigned kFirstServerPort = 20'000;
constexpr unsigned kServerPorts = 10'000;

std::uint16_t server_port(const LaunchedJob& job, const Settings& settings) {
  if (settings.rendezvous.root_port != 0) return settings.rendezvous.root_port;
  if (settings.listening.last_port != 0) return settings.listening.last_port;
  return kFirstServerPort + std::bit_cast<std::array<unsigned, 8>>(hash_of(job.name))[0] % kServerPorts;
}

std::string root_host(const LaunchedJob& job, const Settings& settings) {
  if (!settings.rendezvous.root_host.empty()) return settings.rendezvous.root_host;
  return job.on_one_host ? "127.0.0.1" : job.first_host;
}

std::vector<Address> resolve(const std::string& host) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  // A container's name may be known only once it runs.
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &first); error != 0)
    throw Retry{fmt::format("its host \"{}\" is not found: {}", host, gai_strerror(error))};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* each = first; each; each = each->ai_next)
    addresses.push_back(Address::of(*each->ai_addr));
  return addresses;
}

// The other ranks would wait for ever if they called at an address of this host that is not listened on. Only
// a rank of this host calls at a loopback address, and it tries the picked ones too.
void check_root_is_listened_on(const std::string& host, const ListenOptions& options) try {
  if (options.interfaces.empty()) return;
  std::vector<Address> called = resolve(host);
  std::erase_if(called, [](const Address& address) { return address.is_loopback(); });
  const auto is_called = [&](const Address& address) {
    return std::ranges::find(called, address) != called.end();
  };
  const std::vector<Address> offered = offered_addresses(options);
  if (std::ranges::any_of(offered, is_called) ||
      std::ranges::none_of(interfaces(), is_called, &Interface::address))
    return;
  fail(tuttiInvalidUsage,
       "init: the other ranks call rank 0 at {}, but TUTTI_SOCKET_IFNAME is \"{}\", so it does not listen "
       "there. Give every rank TUTTI_ROOT={}, or pick that interface too.",
       host, options.interfaces, offered.front().text());
} catch (const Retry&) {  // NOLINT(bugprone-empty-catch): the other hosts may know the name
}

// True if calls to the target leave this host from one of the addresses. Connecting a UDP socket only looks
// up the route.
bool is_called_from(const SocketAddress& target, const std::vector<Address>& addresses) {
  const Descriptor probe(socket(target.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&target.storage), target.length) == 0 &&
         std::ranges::find(addresses, local_address(probe)) != addresses.end();
}

}  // namespace

Rendezvous::Rendezvous(const JobRank& job_rank, const Settings& settings)
    : job_rank_(job_rank), settings_(settings) {
  try {
    meet();
  } catch (const std::exception&) {
    if (job_rank_.job.rank == 0 && is_genuine(id_)) stop_root(handle_of(id_, job_rank_.secret).secret);
    throw;
  }
}

void Rendezvous::meet() {
  const LaunchedJob& job = job_rank_.job;
  const RendezvousOptions& given = settings_.rendezvous;
  const bool knows_root = !given.root_host.empty() || !job.first_host.empty();
  const bool over_tcp = !given.secret.empty() && knows_root;
  if (!given.id_file.empty()) {
    by_file();
  } else if (over_tcp || job.name_on_only_host) {
    by_sockets(over_tcp);
  } else if (job.pmi) {
    by_pmi();
  } else {
    fail(
        tuttiInvalidUsage,
        "init: the {} ranks started by {} may span hosts, and have no private way to share an id. Give every "
        "rank either TUTTI_ID_FILE, naming a new file in a folder that all hosts share, or the same "
        "TUTTI_SECRET, such as `openssl rand -hex 16` prints{}.",
        job.ranks, job.launcher, knows_root ? "" : ", with rank 0's host in TUTTI_ROOT");
  }
}

void Rendezvous::start_id_server(std::vector<ServerSocket> server_sockets) {
  id_ = make_unique_id(settings_.listening, job_rank_.secret);
  id_server_.emplace(std::move(server_sockets), job_rank_, id_);
}

void Rendezvous::by_file() {
  const std::filesystem::path path = settings_.rendezvous.id_file;
  if (job_rank_.job.rank != 0) {
    id_ = fetch_id({Search{[&] { return read_id_file(path); }}}, job_rank_, settings_);
    return;
  }
  Listener listener = listen_on_tcp(settings_.listening);
  const Token key = random_token();
  // A stale file may name this very port, so the id server must answer before the file is looked at.
  std::vector<ServerSocket> server_sockets;
  server_sockets.push_back({std::move(listener.sockets), key});
  start_id_server(std::move(server_sockets));
  file_.emplace(path, key, listener.endpoint);
}

// Ranks may differ on whether the job is on one host, on whether they have a secret, and in their user. So
// each uses both the Unix socket and TCP, if it can.
void Rendezvous::by_sockets(bool over_tcp) {
  const bool over_unix = job_rank_.job.name_on_only_host.has_value();
  if (job_rank_.job.rank != 0) {
    std::vector<Search> searches;
    if (over_unix) {
      const Token key = key_on_one_host();
      searches.push_back({.address =
                              [key] {
                                return ServerAddress{key, {unix_target(Secret(key))}};
                              },
                          .advice_on_absence =
                              "ranks of different users or in separate network namespaces need "
                              "the same TUTTI_SECRET, and rank 0's address in TUTTI_ROOT"});
    }
    if (over_tcp) searches.push_back(search_over_tcp());
    id_ = fetch_id(searches, job_rank_, settings_);
    return;
  }
  std::vector<ServerSocket> server_sockets;
  if (std::optional<ServerSocket> server_socket = over_tcp ? socket_over_tcp() : std::nullopt)
    server_sockets.push_back(std::move(*server_socket));
  if (over_unix) server_sockets.push_back(socket_on_one_host());
  start_id_server(std::move(server_sockets));
}

ServerAddress Rendezvous::address_over_tcp() const {
  std::vector<Address> addresses = resolve(root_host(job_rank_.job, settings_));
  const std::vector<Address> picked = settings_.listening.interfaces.empty()
                                          ? std::vector<Address>()
                                          : offered_addresses(settings_.listening);
  // Rank 0 is then on this host, where it may listen on the picked interfaces alone.
  if (!picked.empty() && std::ranges::any_of(addresses, &Address::is_loopback) &&
      std::ranges::find(addresses, picked.front()) == addresses.end())
    addresses.push_back(picked.front());
  ServerAddress found{hash_of(job_rank_.secret), {}};
  for (const Address& address : addresses)
    found.targets.push_back(target_at(address, server_port(job_rank_.job, settings_)));
  // Rank 0 cannot notice this itself if its host's name means loopback there.
  found.doubtful = !picked.empty() && std::ranges::none_of(found.targets, [&](const SocketAddress& target) {
    return is_called_from(target, picked);
  });
  return found;
}

Search Rendezvous::search_over_tcp() const {
  Search search{[this] { return address_over_tcp(); }};
  // Another program may hold the port of a job that the Unix socket serves well.
  if (!job_rank_.job.on_one_host || !job_rank_.job.name_on_only_host ||
      !settings_.rendezvous.root_host.empty()) {
    search.advice_on_wrong_key =
        "Give every rank the same TUTTI_SECRET, and check that TUTTI_ROOT is rank 0's host and a free port.";
  }
  if (!settings_.listening.interfaces.empty()) {
    search.advice_on_absence = fmt::format(
        "with TUTTI_SOCKET_IFNAME=\"{}\" it listens only on those interfaces, so give every rank its address "
        "there in TUTTI_ROOT",
        settings_.listening.interfaces);
  }
  return search;
}

// Empty if the port is taken, but the job may well need no more than its Unix socket.
std::optional<ServerSocket> Rendezvous::socket_over_tcp() const {
  const LaunchedJob& job = job_rank_.job;
  const std::uint16_t port = server_port(job, settings_);
  if (!job.name_on_only_host) check_root_is_listened_on(root_host(job, settings_), settings_.listening);
  try {
    return ServerSocket{listen_on_tcp({settings_.listening.interfaces, port, port}).sockets,
                        hash_of(job_rank_.secret)};
  } catch (const PortsTaken&) {
    if (job.name_on_only_host && settings_.rendezvous.root_host.empty()) return std::nullopt;
    fail(tuttiSystemError,
         "rank 0 cannot listen on port {}, which is taken. Name another in TUTTI_ROOT=HOST:PORT.", port);
  }
}

// Anyone can work out this key. What keeps others out is that the kernel names the user at each end.
Token Rendezvous::key_on_one_host() const { return hash_of(job_rank_.job.name_on_only_host.value_or("")); }

ServerSocket Rendezvous::socket_on_one_host() const {
  ServerSocket server_socket{{}, key_on_one_host()};
  if (!server_socket.listeners.emplace_back(listen_on_unix(Secret(server_socket.key)))) {
    fail(tuttiInvalidUsage,
         "init: another process on this host is also rank 0 of the job \"{}\". End it, or give each job a "
         "TUTTI_ID_FILE of its own.",
         job_rank_.job.name_on_only_host.value_or(""));
  }
  return server_socket;
}

void Rendezvous::by_pmi() {
  if (job_rank_.job.rank == 0) id_ = make_unique_id(settings_.listening, job_rank_.secret);
  id_ = share_by_pmi(id_, job_rank_, settings_);
}

}  // namespace tutti::launcher
