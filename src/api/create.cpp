#include "src/api/create.hpp"

#include "src/bootstrap/launcher/job.hpp"
#include "src/bootstrap/root.hpp"

namespace tutti::api {
namespace {

// A field that the caller's older struct lacks is undefined.
template <typename Field>
std::optional<Field> if_defined(const tuttiConfig_t& config, Field tuttiConfig_t::*field) {
  static constexpr tuttiConfig_t kUndefined = TUTTI_CONFIG_INITIALIZER;
  if (!has_field(config, config.*field) || config.*field == kUndefined.*field) return std::nullopt;
  return config.*field;
}

// Any program may use ids, whatever its launcher's variables hold, so a bad value is no error here.
bool launcher_says_one_host() try {
  const std::optional<LaunchedJob> job = job_from_environment();
  return job && job->ranks > 1 && job->on_one_host;
} catch (const Error&) {
  return false;
}

bool job_is_on_one_host(const Settings& settings) {
  return launcher_says_one_host() ||
         (has_torch_store() &&
          std::ranges::all_of(offered_addresses(settings.listening), &Address::is_loopback));
}

}  // namespace

Settings default_settings() {
  Settings settings = settings_from_environment();
  settings.device = cuda::current_device();
  settings.follows_nccl = thread_follows_nccl;
  return settings;
}

std::optional<int> checked_device(int device, std::string_view argument) {
  if (device == TUTTI_NO_DEVICE) return std::nullopt;
  if (const int devices = cuda::device_count(); device < 0 || device >= devices) {
    fail(tuttiInvalidArgument,
         "{} is {}, but {} GPUs are usable here. Pass TUTTI_NO_DEVICE for host memory alone.", argument,
         device, devices);
  }
  return device;
}

Settings configured(Settings settings, const tuttiConfig_t* config) {
  if (!config) return settings;
  if (!is_initialized(*config, TUTTI_CONFIG_MAGIC)) {
    fail(tuttiInvalidArgument, "config did not start from TUTTI_CONFIG_INITIALIZER.");
  }
  if (const auto blocking = if_defined(*config, &tuttiConfig_t::blocking))
    settings.blocking = in_range(*blocking, "config.blocking", 0, 1) == 1;
  if (const auto blocks = if_defined(*config, &tuttiConfig_t::maxCTAs))
    settings.max_blocks = in_range(*blocks, "config.maxCTAs", 1);
  if (const auto milliseconds = if_defined(*config, &tuttiConfig_t::timeoutMs))
    settings.set_timeout(in_range(*milliseconds, "config.timeoutMs", 0));
  if (const auto device = if_defined(*config, &tuttiConfig_t::device))
    settings.device = checked_device(*device, "config.device");
  if (const auto name = if_defined(*config, &tuttiConfig_t::commName)) settings.name = *name;
  if (const auto algorithm = if_defined(*config, &tuttiConfig_t::algorithm)) {
    settings.shared.preferences = parse_preferences("config.algorithm", *algorithm, settings.reproducible);
    settings.shared_as_given.erase("TUTTI_ALGO");
    settings.shared_as_given["config.algorithm"] = *algorithm;
  }
  return settings;
}

tuttiUniqueId new_unique_id(const Settings& settings) {
  return make_unique_id(settings.listening, settings.rendezvous.secret, job_is_on_one_host(settings));
}

BootstrapHandle handle_for(const tuttiUniqueId& id, int rank, int ranks, const Settings& settings) {
  BootstrapHandle handle = handle_of(id, settings.rendezvous.secret, rank);
  // Anyone may have supplied an unguarded id, for example by writing to PyTorch's store.
  handle.local_only =
      ranks > 1 && !handle.lacks_key && settings.rendezvous.secret.empty() && job_is_on_one_host(settings);
  return handle;
}

std::unique_ptr<Communicator> join(const BootstrapHandle& handle, int rank, int ranks, Settings settings) {
  WaitTimer timer;
  const BootstrapHandle whole = contact_maker(handle, rank, [&] {
    timer.check(settings, [&] {
      return fmt::format("init: rank {} is waiting for the process that made the id", rank);
    });
  });
  try {
    auto communicator = std::make_unique<Communicator>(whole, rank, ranks, std::move(settings));
    // The ranks of one host do not wait for a root that is slow, so it may never hear from them.
    if (communicator->table().all_local()) stop_root(whole.secret);
    return communicator;
  } catch (...) {
    abandon(whole, rank, current_error());
    throw;
  }
}

void PendingComms::check() {
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
}

void PendingComms::make(tuttiComm_t* comm, const std::function<tuttiComm*()>& maker) try {
  *comm = nullptr;
  *comm = maker();
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
  made_.push_back(comm);
} catch (...) {
  const std::lock_guard lock(mutex_);
  // A remote error may be only the echo of another init's.
  if (!failure_ || failure_->code() == tuttiRemoteError) failure_ = current_error();
  if (*comm) std::exchange(*comm, nullptr)->close();
  for (tuttiComm_t* other : std::exchange(made_, {})) std::exchange(*other, nullptr)->close();
}

void defer_create(tuttiComm_t* comm, const Settings& settings, tuttiComm* parent,
                  const tuttiComm::Maker& maker) {
  defer([=, together = pending_comms()](const std::shared_ptr<Request>& calls) {
    const auto make = [&] {
      Settings own = settings;
      if (own.blocking) add_interrupt(own, [&] { together->check(); });
      const auto after_calls = [maker, calls](Settings final_settings) {
        if (calls) calls->wait();
        return maker(std::move(final_settings));
      };
      return tuttiComm::make(after_calls, std::move(own), parent);
    };
    // By reference, as a copy could run out of memory before the others could be told of it.
    together->make(comm, std::cref(make));
    return settings.blocking;
  });
}

void add_interrupt(Settings& settings, const std::function<void()>& check) {
  settings.interrupt = [check, earlier = std::move(settings.interrupt)] {
    if (earlier) earlier();
    check();
  };
}

}  // namespace tutti::api
