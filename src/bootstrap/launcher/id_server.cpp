#include "src/bootstrap/launcher/id_server.hpp"

#include <sodium.h>

#include <list>
#include <set>

#include "src/settings/wait_timer.hpp"
#include "transport/socket/control_connection.hpp"

namespace tutti::launcher {
namespace {

struct SealedId {
  Token nonce{};
  std::array<unsigned char, crypto_secretbox_MACBYTES + sizeof(tuttiUniqueId)> box{};
};
static_assert(sizeof(Token) >= crypto_secretbox_NONCEBYTES && sizeof(Token) == crypto_secretbox_KEYBYTES);

Token subkey(const Token& key, std::string_view purpose) {
  return hash_of(std::string(purpose).append(key.begin(), key.end()));
}

Secret server_secret(const Token& key) { return Secret(subkey(key, "server")); }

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

struct IdRequest {
  std::uint64_t job = 0;     // a digest of its name
  std::uint64_t secret = 0;  // a few bits of a digest of TUTTI_SECRET
  int rank = 0;
  int call = 0;
};

IdRequest request_of(const JobRank& job_rank) {
  return {digest_of(job_rank.job.name),
          job_rank.secret.empty() ? 0 : digest_of("request" + job_rank.secret) >> 48, job_rank.job.rank,
          job_rank.call};
}

struct OpenSocket {
  Acceptor acceptor;
  SealedId id;
};

// A process with the wrong secret gets the id too, which is of no use to it but tells it of its mistake. It
// does not count as served, so the real rank can still come.
void serve(OpenSocket& socket, const IdRequest& own, std::set<int>& served, Waits& waits) {
  for (AcceptedConnection& accepted : socket.acceptor.step(waits)) {
    const auto request = accepted.header.as<IdRequest>();
    // A rank that comes again is in the job's next program.
    const bool welcome = request.call == own.call && request.job == own.job && request.rank > 0 &&
                         !served.contains(request.rank);
    if (!accepted.answer(welcome) || !welcome) continue;
    ControlConnection(std::move(accepted.socket))
        .send(ControlMessage::of(ControlMessage::Type::id, socket.id));
    if (request.secret == own.secret) served.insert(request.rank);
  }
}

// One try at getting the id.
class IdClient {
 public:
  IdClient(const ServerAddress& address, const JobRank& job_rank)
      : key_(address.key),
        connector_(address.targets, server_secret(key_), ConnectionHeader::of(request_of(job_rank))) {}

  [[nodiscard]] const Token& key() const { return key_; }

  // Throws Unreachable or Retry.
  std::optional<tuttiUniqueId> step(Waits& waits) {
    if (!connection_) {
      std::optional<ConnectResult> answer = connector_.step(waits);
      if (!answer) return std::nullopt;
      if (!answer->welcome) throw Retry{"the rank 0 that answers is in another call, or of another job"};
      connection_.emplace(std::move(answer->socket));
    }
    if (const std::optional<ControlMessage> message = connection_->receive(waits))
      return unseal(message->as<SealedId>(), key_);
    if (!connection_->ended().empty()) throw Retry{"it hung up"};
    connection_->add_to(waits);
    return std::nullopt;
  }

 private:
  Token key_;
  Connector connector_;
  std::optional<ControlConnection> connection_;
};

// Asks the id server by one way, again and again until it has the id.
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
    if (wrong_key_.outlasted(unreachable.ever_connected, timeouts::kWrongKey) &&
        !search_.advice_on_wrong_key.empty())
      fail(tuttiInvalidUsage, "init: rank {} cannot get the id from rank 0: {}. {}", job_rank_.job.rank,
           trouble_, search_.advice_on_wrong_key);
    return std::nullopt;
  }

 private:
  const Search& search_;
  const JobRank& job_rank_;
  const bool is_only_way_;
  std::optional<IdClient> client_;
  Debounce wrong_key_;
  bool doubtful_ = false;
  bool answered_ = false;  // whether a rank 0 answered the last try
  std::string trouble_ = "it has not answered";
};

}  // namespace

IdServer::IdServer(std::vector<ServerSocket> sockets, const JobRank& owner, const tuttiUniqueId& id) {
  const auto open = std::make_shared<std::vector<OpenSocket>>();
  for (ServerSocket& socket : sockets)
    open->push_back({Acceptor(std::move(socket.listeners), server_secret(socket.key)), seal(id, socket.key)});
  const auto step = [open, own = request_of(owner), served = std::set<int>()](Waits& waits, Time) mutable {
    for (OpenSocket& socket : *open) serve(socket, own, served, waits);
  };
  // An error there is a shortage, and the clients try again.
  task_.emplace(loop_, step, [](const Error&) {});
}

// The next call binds the same addresses, which stay taken until the control thread has closed them.
IdServer::~IdServer() {
  task_.reset();
  loop_.sync();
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
    if (look_again)
      next_look = waited + std::clamp(waited / 8, timeouts::kFirstIdLookup, timeouts::kLongestIdLookup);
    for (Retries& way : ways) {
      if (const std::optional<tuttiUniqueId> id = way.step(look_again, waits)) return *id;
    }
    timer.check(settings, [&] { return ways.back().describe_wait(); });
    // This is no error, since rank 0 may be late, and have picked other interfaces than this rank.
    if (waited > timeouts::kDoubtfulAddress && ways.back().is_doubtful() && !std::exchange(warned, true))
      log(settings, ways.back().describe_wait() + ".");
    waits.within(next_look - timer.waited());
  }
}

bool is_open(const ServerAddress& address) try {
  Connector dial(address.targets, server_secret(address.key));
  const WaitTimer timer;
  for (Waits waits; timer.waited() < timeouts::kHandshake / 2; waits.sleep()) {
    if (dial.step(waits)) return true;
  }
  return false;
} catch (const Unreachable&) {
  return false;
}

}  // namespace tutti::launcher
