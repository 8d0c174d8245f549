#include "src/api/making.hpp"

namespace tutti::api {

Settings default_settings() {
  Settings settings = settings_from_environment();
  settings.device = cuda::current_device();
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
  if (config->magic != TUTTI_CONFIG_MAGIC || config->size < sizeof *config) {
    fail(tuttiInvalidArgument, "config did not start from TUTTI_CONFIG_INITIALIZER.");
  }
  const auto defined = [](int field, std::string_view name, int least, int most = INT_MAX) {
    if (field == TUTTI_CONFIG_UNDEF_INT) return false;
    if (field >= least && field <= most) return true;
    fail(tuttiInvalidArgument, "config.{} is {}, but must be {}.", name, field,
         most == INT_MAX ? fmt::format("at least {}", least) : fmt::format("{} or {}", least, most));
  };
  if (defined(config->blocking, "blocking", 0, 1)) settings.blocking = config->blocking == 1;
  if (defined(config->maxCTAs, "maxCTAs", 1)) settings.max_blocks = config->maxCTAs;
  if (defined(config->timeoutMs, "timeoutMs", 0))
    settings.timeout = config->timeoutMs > 0 ? std::optional(Seconds(config->timeoutMs / 1e3)) : std::nullopt;
  if (config->device != TUTTI_CONFIG_UNDEF_INT)
    settings.device = checked_device(config->device, "config.device");
  if (config->commName) settings.name = config->commName;
  if (config->algorithm) {
    settings.terms.preferences =
        parse_preferences("config.algorithm", config->algorithm, settings.reproducible);
    settings.terms_as_given.erase("TUTTI_ALGO");
    settings.terms_as_given["config.algorithm"] = config->algorithm;
  }
  return settings;
}

void defer_making(tuttiComm_t* comm, const Settings& settings, tuttiComm* parent,
                  const tuttiComm::Maker& maker) {
  defer([=](const std::shared_ptr<Request>& calls) {
    const auto after_calls = [maker, calls](Settings final_settings) {
      if (calls) calls->wait();
      return maker(std::move(final_settings));
    };
    *comm = tuttiComm::make(after_calls, settings, parent);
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
