// Making a communicator of the ranks that a launcher has started.
#include <future>
#include <mutex>

#include "src/api/create.hpp"
#include "src/bootstrap/launcher/rendezvous.hpp"
#include "src/bootstrap/unique_id.hpp"
#include "src/settings/wait_timer.hpp"

namespace tutti::launcher {
namespace {

// Calls in a group, or that do not block, run on threads of their own. They take turns in the order in which
// they were made, as they share one port, file or PMI connection.
class Turn {
 public:
  Turn() {
    static std::mutex mutex;
    static int calls = 0;
    static auto& last = *new std::shared_future<void>;
    const std::lock_guard lock(mutex);
    call_ = calls++;
    earlier_ = std::exchange(last, over_.get_future().share());
  }

  [[nodiscard]] int call() const { return call_; }

  // A turn also ends if it is dropped with its group.
  std::promise<void> take(const Settings& settings) {
    std::promise<void> until_dropped = std::move(over_);
    WaitTimer timer;
    while (earlier_.valid() && earlier_.wait_for(timeouts::kTick) != std::future_status::ready) {
      timer.check(settings,
                  [] { return "init: this rank is waiting for its previous tuttiCommInitFromEnv"; });
    }
    return until_dropped;
  }

 private:
  int call_ = 0;
  std::shared_future<void> earlier_;
  std::promise<void> over_;
};

void init_from_environment(tuttiComm_t* comm, const tuttiConfig_t* config) {
  api::required(comm, "comm") = nullptr;
  const Settings settings = api::configured(api::default_settings(), config);
  const LaunchedJob job = job_from_environment().value_or(LaunchedJob{});
  check_environment_agrees_with(job);
  if (job.ranks == 1) {
    return api::defer_create(comm, settings, nullptr,
                             std::bind_front(api::join, BootstrapHandle{Secret(random_token())}, 0, 1));
  }
  api::defer_create(comm, settings, nullptr,
                    [job, turn = std::make_shared<Turn>()](const Settings& final_settings) {
                      const std::promise<void> own_turn = turn->take(final_settings);
                      const JobRank job_rank{job, turn->call(), final_settings.rendezvous.secret};
                      const Rendezvous rendezvous(job_rank, final_settings);
                      return api::join(handle_of(rendezvous.id(), final_settings.rendezvous.secret, job.rank),
                                       job.rank, job.ranks, final_settings);
                    });
}

}  // namespace
}  // namespace tutti::launcher

tuttiResult_t tuttiCommInitFromEnv(tuttiComm_t* comm, tuttiConfig_t* config) {
  return tutti::api::as_group(__func__, [&] { tutti::launcher::init_from_environment(comm, config); });
}
