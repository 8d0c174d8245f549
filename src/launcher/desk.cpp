#include "src/launcher/desk.hpp"

#include <sodium.h>
#include <sys/eventfd.h>

#include <list>
#include <set>

#include "src/bootstrap/conversation.hpp"
#include "src/settings/patience.hpp"
#include "tutti/background.hpp"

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

Greeting greeting_of(const Entrant& entrant) {
  const auto secret =
      static_cast<std::int32_t>(entrant.secret.empty() ? 0 : digest_of("greeting" + entrant.secret));
  return {.rank = entrant.job.rank,
          .channel = (entrant.call & kCallBits) | (secret & ~kCallBits),
          .strand = static_cast<std::int32_t>(digest_of(entrant.job.name))};
}

struct OpenEntrance {
  Door door;
  SealedId id;
};

// A process with the wrong secret gets the id too, which is of no use to it but tells it of its mistake. It
// does not count as served, so the real rank can still come.
void serve_visitors(OpenEntrance& entrance, const Greeting& own, std::set<int>& served, Waits& waits) {
  for (Visitor& visitor : entrance.door.step(waits)) {
    const auto [rank, channel, job] = visitor.greeting;
    // A rank that comes again is in the job's next program.
    const bool welcome = (channel & kCallBits) == (own.channel & kCallBits) && job == own.strand &&
                         rank > 0 && !served.contains(rank);
    if (!visitor.answer(welcome) || !welcome) continue;
    Conversation(std::move(visitor.socket)).say(Remark::of(Remark::Topic::hello, entrance.id));
    if (channel == own.channel) served.insert(rank);
  }
}

void serve(std::vector<OpenEntrance>& entrances, const Greeting& own, int bell, const std::stop_token& stop) {
  const std::stop_callback ring(stop, [bell] { eventfd_write(bell, 1); });
  std::set<int> served;
  for (Waits waits; !stop.stop_requested(); waits.sleep()) {
    try {
      waits.add(bell, POLLIN);
      for (OpenEntrance& entrance : entrances) serve_visitors(entrance, own, served, waits);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a shortage; callers try again
    }
  }
}

// One visit to a desk, from the first ring to the id.
class Visit {
 public:
  Visit(const Directions& directions, const Entrant& entrant)
      : key_(directions.key), dial_(directions.targets, door_secret(key_), greeting_of(entrant)) {}

  [[nodiscard]] const Token& key() const { return key_; }

  // Throws Unreachable or NotYet.
  std::optional<tuttiUniqueId> step(Waits& waits) {
    if (!talk_) {
      std::optional<Answer> answer = dial_.step(waits);
      if (!answer) return std::nullopt;
      if (!answer->welcome) throw NotYet{"the rank 0 that answers is in another call, or of another job"};
      talk_.emplace(std::move(answer->socket));
    }
    if (const std::optional<Remark> remark = talk_->hear(waits)) return unseal(remark->as<SealedId>(), key_);
    if (!talk_->ended().empty()) throw NotYet{"it hung up"};
    talk_->add_to(waits);
    return std::nullopt;
  }

 private:
  Token key_;
  Dial dial_;
  std::optional<Conversation> talk_;
};

// Visits a desk by one way, again and again until it has the id.
class Retries {
 public:
  Retries(const Search& search, const Entrant& entrant, bool is_only_way)
      : search_(search), entrant_(entrant), is_only_way_(is_only_way) {}

  [[nodiscard]] bool is_doubtful() const { return doubtful_ && !answered_; }
  [[nodiscard]] std::string describe_wait() const {
    const std::string& advice = search_.advice_on_absence;
    return fmt::format("init: rank {} is waiting for rank 0 ({}{})", entrant_.job.rank, trouble_,
                       answered_ || advice.empty() ? "" : "; " + advice);
  }

  std::optional<tuttiUniqueId> step(bool look_again, Waits& waits) try {
    if (look_again) {
      const Directions directions = search_.directions();
      doubtful_ = directions.doubtful;
      if (!visit_ || visit_->key() != directions.key) visit_.emplace(directions, entrant_);
    }
    return visit_ ? visit_->step(waits) : std::nullopt;
  } catch (const NotYet& not_yet) {
    answered_ = visit_.has_value();
    visit_.reset();
    trouble_ = not_yet.what();
    stranger_ = {};
    return std::nullopt;
  } catch (const Unreachable& unreachable) {
    visit_.reset();
    answered_ = false;
    trouble_ = "tried " + unreachable.tried;
    if (unreachable.met_another_user && is_only_way_)
      fail(tuttiSystemError, "another user's process holds this job's Unix socket. Set TUTTI_ID_FILE.");
    if (stranger_.outlasted(unreachable.ever_connected, kStrangersGrace) &&
        !search_.advice_on_stranger.empty())
      fail(tuttiInvalidUsage, "init: rank {} cannot get the id from rank 0: {}. {}", entrant_.job.rank,
           trouble_, search_.advice_on_stranger);
    return std::nullopt;
  }

 private:
  static constexpr Seconds kStrangersGrace{2};  // a desk that is closing hangs up too

  const Search& search_;
  const Entrant& entrant_;
  const bool is_only_way_;
  std::optional<Visit> visit_;
  Grace stranger_;
  bool doubtful_ = false;
  bool answered_ = false;  // whether a rank 0 answered the last visit
  std::string trouble_ = "it has not answered";
};

}  // namespace

Desk::Desk(std::vector<Entrance> entrances, const Entrant& owner, const tuttiUniqueId& id)
    : bell_(checked(eventfd(0, EFD_CLOEXEC), "make an eventfd")) {
  std::vector<OpenEntrance> open;
  open.reserve(entrances.size());
  for (Entrance& entrance : entrances)
    open.push_back({Door(std::move(entrance.listeners), door_secret(entrance.key)), seal(id, entrance.key)});
  thread_ = in_background([bell = bell_.get(), open = std::move(open), own = greeting_of(owner)](
                              const std::stop_token& stop) mutable { serve(open, own, bell, stop); });
}

tuttiUniqueId fetch_id(const std::vector<Search>& searches, const Entrant& entrant,
                       const Settings& settings) {
  std::list<Retries> ways;
  for (const Search& search : searches) ways.emplace_back(search, entrant, searches.size() == 1);
  Patience patience;
  Seconds next_look{0};
  bool warned = false;
  for (Waits waits;; waits.sleep()) {
    // Ever more seldom, since a thousand ranks may be asking one name server or file server.
    const Seconds waited = patience.waited();
    const bool look_again = waited >= next_look;
    if (look_again) next_look = waited + std::clamp(waited / 8, Seconds(0.002), Seconds(1));
    for (Retries& way : ways) {
      if (const std::optional<tuttiUniqueId> id = way.step(look_again, waits)) return *id;
    }
    patience.check(settings, [&] { return ways.back().describe_wait(); });
    // This is no error, since rank 0 may be late, and have picked other interfaces than this rank.
    if (waited > kDoubtfulWait && ways.back().is_doubtful() && !std::exchange(warned, true))
      say(settings, ways.back().describe_wait() + ".");
    waits.within(std::chrono::duration_cast<std::chrono::nanoseconds>(next_look - patience.waited()));
  }
}

bool is_open(const Directions& directions) try {
  Dial dial(directions.targets, door_secret(directions.key));
  const Patience patience;
  for (Waits waits; patience.waited() < Seconds(1); waits.sleep()) {
    if (dial.step(waits)) return true;
  }
  return false;
} catch (const Unreachable&) {
  return false;
}

}  // namespace tutti::launcher
