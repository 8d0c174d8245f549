#include "src/bootstrap/launcher/pmi.hpp"

#include <sodium.h>

#include <atomic>

#include "src/settings/wait_timer.hpp"
#include "transport/socket/process.hpp"

namespace tutti::launcher {
namespace {

// The word after " key=" in a reply; empty if there is none.
std::string pmi_field(std::string_view reply, std::string_view key) {
  const std::size_t at = reply.find(fmt::format(" {}=", key));
  if (at == std::string_view::npos) return "";
  reply.remove_prefix(at + key.size() + 2);
  return std::string(reply.substr(0, reply.find(' ')));
}

// The launcher ends a job whose process leaves a session open, and allows no second one. So it lasts until
// exit, unless MPI ends it first.
class PmiSession {
 public:
  explicit PmiSession(const LaunchedJob& job) : fd_(*job.pmi), rank_(job.rank) {}

  void end() {
    if (getpid() != owner_ || busy_) return;
    Settings briefly;
    briefly.timeout = timeouts::kPmiFinalize;
    try {
      ask("cmd=finalize", briefly);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has ended already
    }
  }

  std::string ask(const std::string& request, const Settings& settings) {
    if (busy_.exchange(true)) give_up("an earlier call gave up waiting for it");
    const std::string line = request + '\n';
    if (socket_inode(fd_) != inode_ || send(fd_, line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line))
      give_up("it is closed");
    std::string reply = read_line(settings);
    busy_ = false;
    if (const std::string code = pmi_field(reply, "rc"); !code.empty() && code != "0")
      give_up(fmt::format("it answered \"{}\"", reply));
    return reply;
  }

  [[noreturn]] void give_up(std::string_view why) const {
    fail(tuttiSystemError,
         "rank {} cannot use the launcher's PMI connection: {}. It serves one program, and ends at "
         "MPI_Finalize. To do without it, set TUTTI_ID_FILE to a new file in a folder that all hosts share.",
         rank_, why);
  }

 private:
  // A byte at a time, so as to take nothing that is meant for MPI.
  [[nodiscard]] std::string read_line(const Settings& settings) const {
    std::string line;
    WaitTimer timer;
    for (Waits waits;; waits.add(fd_, POLLIN), waits.sleep()) {
      char letter = 0;
      ssize_t got = 0;
      while ((got = recv(fd_, &letter, 1, MSG_DONTWAIT)) == 1 && letter != '\n') line += letter;
      if (got == 1) return line;
      if (got == 0 || (errno != EAGAIN && errno != EINTR)) give_up("it is closed");
      timer.check(settings, [&] {
        return fmt::format(
            "init: rank {} is waiting for a rank that has not reached the launcher's barrier, or that has "
            "another TUTTI_SECRET or TUTTI_ID_FILE",
            rank_);
      });
    }
  }

  const int fd_;
  const int rank_;
  const ino_t inode_ = socket_inode(fd_);
  const pid_t owner_ = getpid();
  std::atomic<bool> busy_ = false;  // a reply is due; the thread that exits reads it too
};

std::atomic<PmiSession*> open_session = nullptr;  // publishes it to the thread that exits

// Later than any atexit handler, since MPICH may end the session in one, and dies if it is closed by then.
[[gnu::destructor]] void end_pmi_session() {
  if (PmiSession* session = open_session) session->end();
}

}  // namespace

tuttiUniqueId share_by_pmi(const tuttiUniqueId& id, const JobRank& job_rank, const Settings& settings) {
  static PmiSession& session = *(open_session = new PmiSession(job_rank.job));
  static const std::string& store = *new std::string([&] {
    session.ask("cmd=init pmi_version=1 pmi_subversion=1", settings);
    return pmi_field(session.ask("cmd=get_my_kvsname", settings), "kvsname");
  }());
  const std::string place = fmt::format("kvsname={} key=tutti-id-{}", store, job_rank.call);
  if (job_rank.job.rank == 0) {
    std::array<char, 2 * sizeof id + 1> hex{};
    sodium_bin2hex(hex.data(), hex.size(), reinterpret_cast<const unsigned char*>(&id), sizeof id);
    session.ask(fmt::format("cmd=put {} value={}", place, hex.data()), settings);
  }
  session.ask("cmd=barrier_in", settings);
  const std::string hex = pmi_field(session.ask("cmd=get " + place, settings), "value");
  tuttiUniqueId shared{};
  if (hex.size() != 2 * sizeof shared ||
      sodium_hex2bin(reinterpret_cast<unsigned char*>(&shared), sizeof shared, hex.data(), hex.size(),
                     nullptr, nullptr, nullptr) != 0)
    session.give_up("it garbled the id");
  return shared;
}

}  // namespace tutti::launcher
