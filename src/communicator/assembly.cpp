#include "src/communicator/assembly.hpp"

#include "cuda/engine.hpp"
#include "src/board/diagnosis.hpp"
#include "src/bootstrap/last_words.hpp"
#include "src/bootstrap/process.hpp"
#include "src/host/backoff.hpp"
#include "src/network/envoy.hpp"

namespace tutti {
namespace {

// After a failure the segment is handed out a little longer, so that ranks on their way learn of it.
constexpr std::chrono::milliseconds kFounderLinger{300};

struct Reported {
  bool other_users = false;
};

topology::Whereabouts own_whereabouts(const Settings& settings) {
  topology::Whereabouts rank{.gpu = settings.device ? cuda::pci_bus_id(*settings.device) : ""};
  sched_getaffinity(0, sizeof rank.cores, &rank.cores);
  return rank;
}

// The bindings stop compiling when a term is added.
std::uint64_t digest_of(const Terms& terms) {
  const auto& [preferences, networks, allows_shm, allows_cuda_ipc, allows_cuda_pinned, profile, gpu_tuning] =
      terms;
  const auto& [excluded] = preferences;
  const auto& [within_host, between_hosts, between_gpus] = profile;
  const auto& [blocks, threads, teams, slot_bytes, ll_bytes, tile_bytes, legacy_ipc] = gpu_tuning;
  std::string text =
      fmt::format("{} {} {} {} {}", excluded, networks, allows_shm, allows_cuda_ipc, allows_cuda_pinned);
  for (const std::uint32_t parameter : {blocks, threads, teams, slot_bytes, ll_bytes, tile_bytes, legacy_ipc})
    text += fmt::format(" {}", parameter);
  for (const std::optional<Fabric>& fabric : {within_host, between_hosts, between_gpus})
    text += fabric ? fmt::format(" {} {} {}", fabric->hop_ns, fabric->message_ns, fabric->byte_ns) : " none";
  return tutti::digest_of(text);
}

host::Pace pace_on(const Board& board, std::uint64_t kernel) {
  cpu_set_t cores{};
  int ranks = 0;
  for (int rank = 0; rank < board.ranks(); ++rank) {
    const Card& card = board.seat(rank).card;
    if (card.kernel != kernel) continue;
    CPU_OR(&cores, &cores, &card.cores);
    ++ranks;
  }
  return host::pace_for(ranks, CPU_COUNT(&cores));
}

Layout layout_on(const Board& board) {
  std::vector<int> founders;
  std::vector<Locality> localities;
  for (int rank = 0; rank < board.ranks(); ++rank) {
    founders.push_back(board.seat(rank).card.founder);
    localities.push_back(board.seat(rank).card.locality);
  }
  return Layout(founders, localities);
}

}  // namespace

Assembly::Assembly(const Ticket& ticket, int rank, int ranks, const Settings& settings)
    : rank_(rank), settings_(settings), whereabouts_(own_whereabouts(settings)) {
  if (ticket.hub || !settings.terms.allows_shm || settings.gpus_need_network())
    listener_ = listen_on_tcp(settings.listening);
  enter(ticket, ranks);
  for (host::Backoff backoff(board_->doorbells()[rank], host::Pace::crowded);; backoff.pause()) {
    // Read in this order, a failure in a quick rank's first call is not taken for one of init.
    const bool failed = board_->failed();
    // The founder may be another process, so a race detector needs each seat acquired here too.
    if (board_->admitted() && board_->all_seated()) break;
    if (failed) give_up();
    check_arrivals();
  }
  meeting_time_ = patience_.waited();
  compare_cards();
  if (ticket.local_only) refuse_other_hosts();
  report_other_users();
  layout_ = layout_on(*board_);
  pace_ = pace_on(*board_, board_->seat(rank).card.kernel);
}

// Other hosts may be past init. They must find the dead rank's port closed before this one's, or they would
// blame this rank.
void Assembly::give_up() {
  if (rank_ != board_->founder() && board_->all_seated() && !board_->all_local())
    std::this_thread::sleep_for(kFounderLinger);
  monitor_->check();
}

std::vector<std::string> Assembly::nearest_devices() const {
  const int turn = layout_.position_of(rank_) - layout_.host_with(rank_).first;
  return topology::nearest_devices_here(whereabouts_, turn);
}

void Assembly::enter(const Ticket& ticket, int ranks) {
  const Secret secret = ticket.secret.derive("host " + settings_.host_id);
  const auto waiting = [&] {
    miss_founder();
    patience_.check(settings_, [&] {
      return fmt::format("init: rank {} is waiting for the first rank of its host to let it in", rank_);
    });
  };
  for (;; waiting(), sched_yield()) {
    if (std::optional<Handout> handout = Handout::open(secret)) {
      segment_.emplace(anonymous_memory(Board::bytes(ranks)));
      Board::prepare(*segment_, ranks, rank_);
      take_seat(ranks);
      return found(*handout, ticket);
    }
    // Hanging up, after taking the seat, wakes the founder.
    try {
      Answer answer = fetch(secret, rank_, waiting);
      lost_founder_.clear();
      segment_.emplace(std::move(answer.attachment));
      return take_seat(ranks);
    } catch (const Unreachable& unreachable) {
      if (unreachable.ever_connected) lost_founder_ = unreachable.tried;
    }
  }
}

Card Assembly::own_card() const {
  Card card{.pid = getpid(),
            .process = own_process(),
            .founder = board_->founder(),
            .has_gpu = settings_.device ? 1U : 0U,
            .kernel = own_kernel(),
            .terms = digest_of(settings_.terms),
            .cores = whereabouts_.cores,
            .locality = locality_,
            .endpoint = listener_.endpoint};
  if (settings_.host_id.copy(card.host.data(), card.host.size() - 1) == 0)
    gethostname(card.host.data(), card.host.size() - 1);
  std::string terms;
  for (const auto& [name, value] : settings_.terms_as_given)
    terms += fmt::format("{}{}={}", terms.empty() ? "" : " ", name, value);
  (terms.empty() ? "the defaults" : terms).copy(card.terms_text.data(), card.terms_text.size() - 1);
  return card;
}

void Assembly::take_seat(int ranks) {
  board_.emplace(*segment_, rank_);
  try {
    board_->claim(rank_, ranks, own_card());
    monitor_.emplace(*board_, rank_, settings_);
  } catch (const Error& error) {
    board_->post(error);
    throw;
  }
}

void Assembly::found(Handout& handout, const Ticket& ticket) {
  Envoy envoy(ticket, *board_);
  Grace ended;
  for (Waits waits;; waits.sleep()) {
    try {
      handout.step(segment_->descriptor(), waits);
      look_for_early_deaths(handout);
      const bool hosts_know = envoy.step(waits);
      if (!board_->failed() && board_->all_seated() && (hosts_know || board_->all_local())) board_->admit();
      if (board_->admitted() && hosts_know) return;
      if (!board_->failed()) check_arrivals();
    } catch (const std::exception& error) {
      if (board_->admitted()) return;
      monitor_->fail_all(error_of(error));
    }
    if (ended.outlasted(board_->failed() || board_->admitted(), kFounderLinger)) return;
  }
}

// Such a rank has no lifeline yet.
void Assembly::look_for_early_deaths(Handout& handout) {
  for (const int rank : handout.take_leavers()) {
    if (rank >= 0 && rank < board_->ranks() && board_->presence(rank) < Presence::present)
      fail(tuttiRemoteError,
           "init: rank {} died or gave up as it was joining. Look for the cause in its output.", rank);
  }
  if (!board_->admitted()) miss_founder();
}

// Meanwhile this rank tries again, so that the hub has its chance to say who that was.
void Assembly::miss_founder() {
  if (!founder_lost_.outlasted(!lost_founder_.empty())) return;
  fail(tuttiRemoteError, "init: the rank that was letting rank {} in has died or given up. Tried {}.", rank_,
       lost_founder_);
}

void Assembly::check_arrivals() try {
  patience_.check(settings_,
                  [&] { return fmt::format("init: rank {} is waiting for {}", rank_, absentees(*board_)); });
} catch (const Error& error) {
  throw monitor_->fail_all(error);
}

// Every rank makes the same comparisons, so all fail alike.
void Assembly::compare_cards() const {
  const Card& first = board_->seat(0).card;
  for (int rank = 1; rank < board_->ranks(); ++rank) {
    const Card& card = board_->seat(rank).card;
    if (card.terms == first.terms) continue;
    fail(tuttiInvalidUsage, "init: {} has {}, {} has {}. Give every rank the same settings.", board_->who(0),
         first.terms_text.data(), board_->who(rank), card.terms_text.data());
  }
}

// The kernel has vouched for the user of each rank that shares the segment, and for no other.
void Assembly::refuse_other_hosts() {
  for (int rank = 0; rank < board_->ranks(); ++rank) {
    if (board_->seat(rank).card.founder == board_->founder()) continue;
    throw monitor_->fail_all(
        Error(tuttiInvalidUsage,
              fmt::format(
                  "init: rank {} belongs to a job on one host, which admits only its own user there, but {} "
                  "is another user's or on another host. To admit it, give every rank, and the process "
                  "that makes the id, the same TUTTI_SECRET.",
                  rank_, board_->who(rank))));
  }
}

// Ranks with one host name and network namespace have different founders only if their users differ. The
// lowest of them says so, once in its process.
void Assembly::report_other_users() const {
  if (!settings_.terms.allows_shm) return;
  const Card& own = board_->seat(rank_).card;
  for (int rank = 0; rank < board_->ranks(); ++rank) {
    const Card& card = board_->seat(rank).card;
    if (card.host != own.host || card.endpoint.reach != own.endpoint.reach) continue;
    if (rank < rank_) return;
    if (card.founder == own.founder) continue;
    if (std::exchange(PerProcess<Reported>()->other_users, true)) return;
    return say(
        settings_,
        fmt::format("rank {} and rank {} are on one host but run as different users, so they use the "
                    "network, which is slower than shared memory. Run them as one user to share memory.",
                    rank_, rank));
  }
}

}  // namespace tutti
