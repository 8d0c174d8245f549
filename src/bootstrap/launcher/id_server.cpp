#include "src/bootstrap/launcher/id_server.hpp"

#include <sodium.h>
#include <sys/eventfd.h>

#include <list>
#include <set>

#include "src/settings/wait_timer.hpp"
#include "transport/socket/control_connection.hpp"
#include "tutti/detail/os/thread.hpp"

namespace tutti::launcher {
namespace {

// How long a rank calls at doubtful targets before it says so.
constexpr Seconds kDoubtfulWait{2};

struct SealedId {
  Token nonce{};
  std::array<unsigned char, crypto_secretbox_MACBYTES + sizeof(tuttiUniqueId)> box{};
};
static_assert(sizeof(Token) >= crypto_secretbox_NONCEBYTES && sizeof(Token) == crypto_secretbox_KEYBYTES);

Token subkey(const Token& key, std::string_view purpose) {
  return hash_of(std::string(purpose).append(key.begin(), key.end()));
}

Secret door_secret(const Token& key) { return Secret(subkey(key, "door")); }

SealedId seal(const tuttiUniqueId& id, const Token& key) {
  SealedId sealed{.nonce = random_token()};
  crypto_secretbox_easy(sealed.box.data(), reinterpret_cast<const unsigned char*>(&id), sizeof id,
                        sealed.nonce.data(), subkey(key, "box").data());
  return sealed;
}

tuttiUniqueId unseal(const SealedId& sealed, const Token& key) {
  tuttiUniqueId id{};
  if (crypto_secretbox_open_easy(reinterpret_cast<unsigned char*>(&id), sealed.box.data(), sealed.box.size(),
                                 sealed.nonce.data(), subkey(key, "box").data()) != 0)
    fail(tuttiRemoteError, "init: the id from rank 0 was altered on its way.");
  return id;
}

// A greeting's channel has the call's number in these bits, and a digest of TUTTI_SECRET in the others.
constexpr std::int32_t kCallBits = 0xffff;

ConnectionHeader header_of(const JobRank& job_rank) {
  const auto secret =
      static_cast<std::int32_t>(job_rank.secret.empty() ? 0 : digest_of("greeting" + job_rank.secret));
  return {.rank = job_rank.job.rank,
          .channel = (job_rank.call & kCallBits) | (secret & ~kCallBits),
          .socket_index = static_cast<std::int32_t>(digest_of(job_rank.job.name))};
}

struct OpenSocket {
  Acceptor acceptor;
  SealedId id;
};

// A process with the wrong secret gets the id too, which is of no use to it but tells it of its mistake. It
// does not count as served, so the real rank can still come.
void serve_visitors(OpenSocket& server_socket, const ConnectionHeader& own, std::set<int>& served,
                    Waits& waits) {
  for (AcceptedConnection& accepted : server_socket.acceptor.step(waits)) {
    const auto [rank, channel, job] = accepted.header;
    // A rank that comes again is in the job's next program.
    const bool welcome = (channel & kCallBits) == (own.channel & kCallBits) && job == own.socket_index &&
                         rank > 0 && !served.contains(rank);
    if (!accepted.answer(welcome) || !welcome) continue;
    ControlConnection(std::move(accepted.socket))
        .send(ControlMessage::of(ControlMessage::Type::hello, server_socket.id));
    if (channel == own.channel) served.insert(rank);
  }
}

void serve(std::vector<OpenSocket>& server_sockets, const ConnectionHeader& own, int wakeup,
           const std::stop_token& stop) {
  const std::stop_callback ring(stop, [wakeup] { eventfd_write(wakeup, 1); });
  std::set<int> served;
  for (Waits waits; !stop.stop_requested(); waits.sleep()) {
    try {
      waits.add(wakeup, POLLIN);
      for (OpenSocket& server_socket : server_sockets) serve_visitors(server_socket, own, served, waits);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a shortage; callers try again
    }
  }
}

// One visit to a desk, from the first ring to the id.
class IdClient {
 public:
  IdClient(const ServerAddress& address, const JobRank& job_rank)
      : key_(address.key), dial_(address.targets, door_secret(key_), header_of(job_rank)) {}

  [[nodiscard]] const Token& key() const { return key_; }

  // Throws Unreachable or Retry.
  std::optional<tuttiUniqueId> step(Waits& waits) {
    if (!talk_) {
      std::optional<ConnectResult> answer = dial_.step(waits);
      if (!answer) return std::nullopt;
      if (!answer->welcome) throw Retry{"the rank 0 that answers is in another call, or of another job"};
      talk_.emplace(std::move(answer->socket));
    }
    if (const std::optional<ControlMessage> message = talk_->receive(waits))
      return unseal(message->as<SealedId>(), key_);
    if (!talk_->ended().empty()) throw Retry{"it hung up"};
    talk_->add_to(waits);
    return std::nullopt;
  }

 private:
  Token key_;
  Connector dial_;
  std::optional<ControlConnection> talk_;
};

// Visits a desk by one way, again and again until it has the id.
class Retries {
 public:
  Retries(const Search& search, const JobRank& job_rank, bool is_only_way)
      : search_(search), job_rank_(job_rank), is_only_way_(is_only_way) {}

  [[nodiscard]] bool is_doubtful() const { return doubtful_ && !answered_; }
  [[nodiscard]] std::string describe_wait() const {
    const std::string& advice = search_.advice_on_absence;
    return fmt::format("init: rank {} is waiting for rank 0 ({}{})", job_rank_.job.rank, trouble_,
                       answered_ || advice.empty() ? "" : "; " + advice);
  }

  std::optional<tuttiUniqueId> step(bool look_again, Waits& waits) try {
    if (look_again) {
      const ServerAddress address = search_.address();
      doubtful_ = address.doubtful;
      if (!client_ || client_->key() != address.key) client_.emplace(address, job_rank_);
    }
    return client_ ? client_->step(waits) : std::nullopt;
  } catch (const Retry& retry) {
    answered_ = client_.has_value();
    client_.reset();
    trouble_ = retry.what();
    wrong_key_ = {};
    return std::nullopt;
  } catch (const Unreachable& unreachable) {
    client_.reset();
    answered_ = false;
    trouble_ = "tried " + unreachable.tried;
    if (unreachable.met_another_user && is_only_way_)
      fail(tuttiSystemError, "another user's process holds this job's Unix socket. Set TUTTI_ID_FILE.");
    if (wrong_key_.outlasted(unreachable.ever_connected, kStrangersGrace) &&
        !search_.advice_on_wrong_key.empty())
      fail(tuttiInvalidUsage, "init: rank {} cannot get the id from rank 0: {}. {}", job_rank_.job.rank,
           trouble_, search_.advice_on_wrong_key);
    return std::nullopt;
  }

 private:
  static constexpr Seconds kStrangersGrace{2};  // a desk that is closing hangs up too

  const Search& search_;
  const JobRank& job_rank_;
  const bool is_only_way_;
  std::optional<IdClient> client_;
  Debounce wrong_key_;
  bool doubtful_ = false;
  bool answered_ = false;  // whether a rank 0 answered the last visit
  std::string trouble_ = "it has not answered";
};

}  // namespace

IdServer::IdServer(std::vector<ServerSocket> server_sockets, const JobRank& owner, const tuttiUniqueId& id)
    : wakeup_(checked(eventfd(0, EFD_CLOEXEC), "make an eventfd")) {
  std::vector<OpenSocket> open;
  open.reserve(server_sockets.size());
  for (ServerSocket& server_socket : server_sockets)
    open.push_back({Acceptor(std::move(server_socket.listeners), door_secret(server_socket.key)),
                    seal(id, server_socket.key)});
  thread_ = start_thread([wakeup = wakeup_.get(), open = std::move(open), own = header_of(owner)](
                             const std::stop_token& stop) mutable { serve(open, own, wakeup, stop); });
}

tuttiUniqueId fetch_id(const std::vector<Search>& searches, const JobRank& job_rank,
                       const Settings& settings) {
  std::list<Retries> ways;
  for (const Search& search : searches) ways.emplace_back(search, job_rank, searches.size() == 1);
  WaitTimer timer;
  Seconds next_look{0};
  bool warned = false;
  for (Waits waits;; waits.sleep()) {
    // Ever more seldom, since a thousand ranks may be asking one name server or file server.
    const Seconds waited = timer.waited();
    const bool look_again = waited >= next_look;
    if (look_again) next_look = waited + std::clamp(waited / 8, Seconds(0.002), Seconds(1));
    for (Retries& way : ways) {
      if (const std::optional<tuttiUniqueId> id = way.step(look_again, waits)) return *id;
    }
    timer.check(settings, [&] { return ways.back().describe_wait(); });
    // This is no error, since rank 0 may be late, and have picked other interfaces than this rank.
    if (waited > kDoubtfulWait && ways.back().is_doubtful() && !std::exchange(warned, true))
      log(settings, ways.back().describe_wait() + ".");
    waits.within(std::chrono::duration_cast<std::chrono::nanoseconds>(next_look - timer.waited()));
  }
}

bool is_open(const ServerAddress& address) try {
  Connector dial(address.targets, door_secret(address.key));
  const WaitTimer timer;
  for (Waits waits; timer.waited() < Seconds(1); waits.sleep()) {
    if (dial.step(waits)) return true;
  }
  return false;
} catch (const Unreachable&) {
  return false;
}

}  // namespace tutti::launcher
