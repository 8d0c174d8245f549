#include "src/launcher/desk.hpp"

#include <sodium.h>
#include <sys/eventfd.h>

#include <bit>
#include <set>

#include "src/bootstrap/conversation.hpp"
#include "src/settings/patience.hpp"
#include "tutti/background.hpp"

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

Greeting greeting_of(const Entrant& entrant) {
  return {.rank = entrant.job.rank,
          .channel = entrant.call,
          .strand = std::bit_cast<std::array<std::int32_t, 8>>(hash_of(entrant.job.name))[0]};
}

bool is_another_user(const Descriptor& socket) {
  int family = AF_UNIX;
  socklen_t length = sizeof family;
  getsockopt(socket.get(), SOL_SOCKET, SO_DOMAIN, &family, &length);
  ucred peer{};
  length = sizeof peer;
  return family == AF_UNIX &&
         (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid());
}

void serve(Door& door, const Greeting& own, const SealedId& id, int bell, const std::stop_token& stop) {
  const std::stop_callback ring(stop, [bell] { eventfd_write(bell, 1); });
  std::set<int> served;
  for (Waits waits; !stop.stop_requested(); waits.sleep()) {
    try {
      waits.add(bell, POLLIN);
      for (Visitor& visitor : door.step(waits)) {
        const auto [rank, call, job] = visitor.greeting;
        // A rank that comes again is in the job's next program.
        const bool welcome = !is_another_user(visitor.socket) && call == own.channel && job == own.strand &&
                             rank > 0 && !served.contains(rank);
        if (!visitor.answer(welcome) || !welcome) continue;
        Conversation(std::move(visitor.socket)).say(Remark::of(Remark::Topic::hello, id));
        served.insert(rank);
      }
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
      if (is_another_user(answer->socket))
        fail(tuttiSystemError, "another user's process holds this job's Unix socket. Set TUTTI_ID_FILE.");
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

}  // namespace

Desk::Desk(Descriptor listener, const Token& key, const Entrant& owner, const tuttiUniqueId& id)
    : bell_(checked(eventfd(0, EFD_CLOEXEC), "make an eventfd")),
      thread_(in_background([bell = bell_.get(), door = Door(std::move(listener), door_secret(key)),
                             own = greeting_of(owner),
                             sealed = seal(id, key)](const std::stop_token& stop) mutable {
        serve(door, own, sealed, bell, stop);
      })) {}

tuttiUniqueId fetch_id(const Search& search, const Entrant& entrant, const Settings& settings) {
  constexpr Seconds kStrangersGrace{2};  // a desk that is closing hangs up too
  Patience patience;
  Grace stranger;
  std::string trouble = "it has not answered";
  std::optional<Visit> visit;
  Seconds next_look{0};
  for (Waits waits;; waits.sleep()) {
    try {
      // Ever more seldom, since a thousand ranks may be asking one name server or file server.
      if (const Seconds waited = patience.waited(); waited >= next_look) {
        next_look = waited + std::clamp(waited / 8, Seconds(0.002), Seconds(1));
        const Directions directions = search.directions();
        if (!visit || visit->key() != directions.key) visit.emplace(directions, entrant);
      }
      if (const std::optional<tuttiUniqueId> id = visit ? visit->step(waits) : std::nullopt) return *id;
    } catch (const NotYet& not_yet) {
      visit.reset();
      trouble = not_yet.what();
      stranger = {};
    } catch (const Unreachable& unreachable) {
      visit.reset();
      trouble = "tried " + unreachable.tried;
      if (stranger.outlasted(unreachable.ever_connected, kStrangersGrace) &&
          !search.advice_on_stranger.empty())
        fail(tuttiInvalidUsage, "init: rank {} cannot get the id from rank 0: {}. {}", entrant.job.rank,
             trouble, search.advice_on_stranger);
    }
    patience.check(settings, [&] {
      return fmt::format("init: rank {} is waiting for rank 0 ({})", entrant.job.rank, trouble);
    });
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
