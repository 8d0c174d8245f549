#include "src/communicator/transport_selector.hpp"

#include <algorithm>

#include "src/settings/wait_timer.hpp"
#include "tutti/detail/os/write.hpp"

namespace tutti {
namespace {

bool has_row(std::uint32_t rows, std::size_t row) { return (rows >> row & 1U) != 0; }

}  // namespace

TransportSelector::TransportSelector(const Settings& settings)
    : settings_(settings), choices_(all_networks().size()) {
  const WriteSignalGuard guard;  // libibverbs prints warnings of its own
  std::string reasons;
  for (std::size_t row = 0; row < choices_.size(); ++row) {
    const NetworkRow& transport = all_networks()[row];
    Choice& choice = choices_[row];
    if (!has_row(settings.shared.networks, row)) continue;
    try {
      if (!transport.open) fail(tuttiInvalidUsage, "it was left out of this build.");
      choice.options = settings.network;
      choice.options.has_fallback = !is_last_resort(row);
      choice.network = transport.open(choice.options);
    } catch (const Error& error) {
      if (error.code() == tuttiInvalidArgument) throw;
      if (error.code() != tuttiInvalidUsage) warn(row, error.what());
      choice.why_not = error.what();
      reasons += fmt::format(" {}: {}", transport.name, error.what());
    }
  }
  if (std::ranges::none_of(choices_, [](const Choice& choice) { return choice.network != nullptr; })) {
    fail(tuttiInvalidUsage,
         "init: some ranks share no memory, and TUTTI_TRANSPORT allows no other available transport.{}",
         reasons);
  }
}

std::unique_ptr<Link> TransportSelector::connect(SetupSocket& setup) {
  std::uint32_t mine = 0;
  for (std::size_t row = 0; row < choices_.size(); ++row) mine |= choices_[row].network ? 1U << row : 0;
  const std::uint32_t both = mine & setup.exchange(mine);
  std::string reasons;
  for (std::size_t row = 0; row < choices_.size(); ++row) {
    if (!has_row(settings_.shared.networks, row)) continue;
    std::string why = has_row(mine, row) ? "the peer cannot use it." : choices_[row].why_not;
    try {
      if (has_row(both, row)) return choices_[row].network->connect(setup);
    } catch (const Error& error) {
      why = error.what();
      warn(row, why);
    }
    reasons += fmt::format(" {}: {}", all_networks()[row].name, why);
  }
  fail(tuttiSystemError, "no transport works.{}", reasons);
}

void* TransportSelector::register_buffer(const UserBuffer& buffer) {
  for (std::size_t row = 0; row < choices_.size(); ++row) {
    Choice& choice = choices_[row];
    try {
      if (void* handle = choice.network ? choice.network->register_buffer(buffer) : nullptr) return handle;
    } catch (const Error& error) {
      if (is_last_resort(row)) throw;
      std::call_once(choice.warned_of_buffers, [&] {
        log(settings_, fmt::format("a registered buffer will be copied: {}", error.what()));
      });
    }
  }
  return nullptr;
}

bool TransportSelector::deregister_buffer(const void* handle) {
  return std::ranges::any_of(choices_, [&](const Choice& choice) {
    return choice.network && choice.network->deregister_buffer(handle);
  });
}

// Warns once that a slower transport takes over.
void TransportSelector::warn(std::size_t row, std::string_view why) {
  if (is_last_resort(row)) return;
  std::call_once(choices_[row].warned,
                 [&] { log(settings_, fmt::format("not using {}: {}", all_networks()[row].name, why)); });
}

}  // namespace tutti
