#include "src/launcher/meeting.hpp"

#include <netdb.h>

#include <bit>

#include "src/bootstrap/unique_id.hpp"
#include "src/launcher/pmi.hpp"

namespace tutti::launcher {
namespace {

// Below the ports that Linux gives to outgoing connections.
constexpr unsigned kFirstDeskPort = 20'000;
constexpr unsigned kDeskPorts = 10'000;

std::uint16_t desk_port(const Job& job, const Settings& settings) {
  if (settings.meeting.root_port != 0) return settings.meeting.root_port;
  if (settings.listening.last_port != 0) return settings.listening.last_port;
  return kFirstDeskPort + std::bit_cast<std::array<unsigned, 8>>(hash_of(job.name))[0] % kDeskPorts;
}

std::vector<Target> resolve(const std::string& host, std::uint16_t port) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  // A container's name may be known only once it runs.
  if (const int error = getaddrinfo(host.c_str(), nullptr, &wanted, &first); error != 0)
    throw NotYet{fmt::format("its host \"{}\" is not found: {}", host, gai_strerror(error))};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Target> targets;
  for (const addrinfo* each = first; each; each = each->ai_next)
    targets.push_back(target_at(Address::of(*each->ai_addr), port));
  return targets;
}

}  // namespace

Meeting::Meeting(const Entrant& entrant, const Settings& settings) : entrant_(entrant), settings_(settings) {
  try {
    meet();
  } catch (const std::exception&) {
    if (is_genuine(id_)) discard(ticket_of(id_));
    throw;
  }
}

void Meeting::meet() {
  const Job& job = entrant_.job;
  const MeetingOptions& given = settings_.meeting;
  const bool knows_root = !given.root_host.empty() || (!job.first_host.empty() && !job.name_on_only_host);
  if (!given.id_file.empty()) {
    by_file();
  } else if (!given.secret.empty() && knows_root) {
    by_secret();
  } else if (job.name_on_only_host) {
    on_one_host();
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

void Meeting::open_desk(Descriptor listener, const Token& key) {
  id_ = make_unique_id(settings_.listening);
  desk_.emplace(std::move(listener), key, entrant_, id_);
}

void Meeting::by_file() {
  const std::filesystem::path path = settings_.meeting.id_file;
  if (entrant_.job.rank != 0) {
    id_ = fetch_id({[&] { return read_id_file(path); }}, entrant_, settings_);
    return;
  }
  Listener listener = listen_on_tcp(settings_.listening);
  const Token key = random_token();
  // A stale file may name this very port, so the desk must answer before the file is looked at.
  open_desk(std::move(listener.socket), key);
  file_.emplace(path, key, listener.endpoint);
}

void Meeting::by_secret() {
  const MeetingOptions& given = settings_.meeting;
  const Token key = hash_of(given.secret);
  const std::uint16_t port = desk_port(entrant_.job, settings_);
  if (entrant_.job.rank != 0) {
    const std::string& host = given.root_host.empty() ? entrant_.job.first_host : given.root_host;
    const auto directions = [&] { return Directions{key, resolve(host, port)}; };
    id_ = fetch_id({directions,
                    "Give every rank the same TUTTI_SECRET, and check that TUTTI_ROOT is rank 0's host "
                    "and a free port."},
                   entrant_, settings_);
    return;
  }
  Listener listener;
  try {
    listener = listen_on_tcp({settings_.listening.interfaces, port, port});
  } catch (const Error& error) {
    if (std::string_view(error.what()).find("is taken") == std::string_view::npos) throw;
    fail(tuttiSystemError,
         "rank 0 cannot listen on port {}, which is taken. Name another in TUTTI_ROOT=HOST:PORT.", port);
  }
  open_desk(std::move(listener.socket), key);
}

// Anyone can work out this key. What keeps others out is that the kernel names the user at each end.
void Meeting::on_one_host() {
  const Token key = hash_of(fmt::format("user {} {}", geteuid(), *entrant_.job.name_on_only_host));
  if (entrant_.job.rank != 0) {
    id_ = fetch_id({[&] { return Directions{key, {unix_target(Secret(key))}}; }}, entrant_, settings_);
    return;
  }
  Descriptor listener = listen_on_unix(Secret(key));
  if (!listener) {
    fail(tuttiInvalidUsage,
         "init: another process on this host is also rank 0 of the job \"{}\". End it, or give each job a "
         "TUTTI_ID_FILE of its own.",
         *entrant_.job.name_on_only_host);
  }
  open_desk(std::move(listener), key);
}

void Meeting::by_pmi() {
  if (entrant_.job.rank == 0) id_ = make_unique_id(settings_.listening);
  id_ = share_by_pmi(id_, entrant_, settings_);
}

}  // namespace tutti::launcher
