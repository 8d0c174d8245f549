// Making and ending communicators.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "src/api/group.hpp"
#include "src/bootstrap/hub.hpp"
#include "src/bootstrap/unique_id.hpp"

namespace tutti::api {
namespace {

std::optional<int> checked_device(int device, std::string_view argument) {
  if (device == TUTTI_NO_DEVICE) return std::nullopt;
  if (const int devices = cuda::device_count(); device < 0 || device >= devices) {
    fail(tuttiInvalidArgument,
         "{} is {}, but {} GPUs are usable here. Pass TUTTI_NO_DEVICE for host memory alone.", argument,
         device, devices);
  }
  return device;
}

// Overrides what the config defines.
void configure(Settings& settings, const tuttiConfig_t* config) {
  if (!config) return;
  if (config->magic != TUTTI_CONFIG_MAGIC || config->size < sizeof *config) {
    fail(tuttiInvalidArgument, "config did not start from TUTTI_CONFIG_INITIALIZER.");
  }
  const auto defined = [](int field) { return field != TUTTI_CONFIG_UNDEF_INT; };
  if (defined(config->blocking) && config->blocking != 1) {
    fail(tuttiInvalidArgument, "config.blocking is {}, but only 1 is supported.", config->blocking);
  }
  if (defined(config->maxCTAs)) {
    if (config->maxCTAs < 1)
      fail(tuttiInvalidArgument, "config.maxCTAs is {}, but must be at least 1.", config->maxCTAs);
    settings.max_blocks = config->maxCTAs;
  }
  if (defined(config->device)) settings.device = checked_device(config->device, "config.device");
  if (config->commName) settings.name = config->commName;
  if (config->algorithm)
    settings.terms.preferences =
        parse_preferences("config.algorithm", config->algorithm, settings.reproducible);
}

void check_rank_count(int ranks, std::string_view argument) {
  if (ranks < 1 || ranks > TUTTI_MAX_RANKS)
    fail(tuttiInvalidArgument, "{} is {}, but must be from 1 to {}.", argument, ranks, TUTTI_MAX_RANKS);
}

tuttiComm_t join(const Ticket& ticket, int rank, int ranks, const Settings& settings) {
  return tuttiComm::adopt(std::make_unique<Communicator>(ticket, rank, ranks, settings));
}

void init_rank(tuttiComm_t* comm, int ranks, const tuttiUniqueId& id, int rank, const tuttiConfig_t* config) {
  required(comm, "comm") = nullptr;
  check_rank_count(ranks, "nranks");
  if (rank < 0 || rank >= ranks)
    fail(tuttiInvalidArgument, "rank is {}, but must be from 0 to {}.", rank, ranks - 1);
  Settings settings = settings_from_environment();
  settings.device = cuda::current_device();
  configure(settings, config);
  defer([=, ticket = ticket_of(id)] { *comm = join(ticket, rank, ranks, settings); });
}

void init_all(tuttiComm_t* comms, int ranks, const int* devices) {
  required(comms, "comms");
  check_rank_count(ranks, "ndev");
  std::fill_n(comms, ranks, nullptr);
  Settings settings = settings_from_environment();
  const Ticket ticket{Secret(random_token())};
  for (int rank = 0; rank < ranks; ++rank) {
    if (devices) {
      settings.device = checked_device(devices[rank], fmt::format("devlist[{}]", rank));
    } else if (cuda::current_device()) {
      settings.device = rank % cuda::device_count();
    }
    defer([=] { comms[rank] = join(ticket, rank, ranks, settings); });
  }
}

struct Wish {
  int color;
  int key;
  Token salt = random_token();  // the first member's makes the new communicator's secret its own
  Endpoint hub{};               // where this rank opens the hub, should it be the first member
};

// The old ranks of one color, in their new order.
std::vector<int> members_of(int color, std::span<const Wish> wishes) {
  std::vector<int> members(wishes.size());
  std::iota(members.begin(), members.end(), 0);
  std::erase_if(members, [&](int rank) { return wishes[rank].color != color; });
  std::ranges::stable_sort(members, {}, [&](int rank) { return wishes[rank].key; });
  return members;
}

void split(tuttiComm_t comm, Wish wish, tuttiComm_t* newcomm, const tuttiConfig_t* config) {
  const tuttiComm::Use parent(comm);
  refuse_if_finalized(*parent);
  required(newcomm, "newcomm");
  if (wish.color < 0 && wish.color != TUTTI_SPLIT_NOCOLOR) {
    fail(tuttiInvalidArgument, "color is {}, but must be TUTTI_SPLIT_NOCOLOR or at least 0.", wish.color);
  }
  Settings settings = parent->settings();
  configure(settings, config);
  *newcomm = nullptr;

  const auto listener =
      std::make_shared<Listener>(parent->spans_hosts() ? listen_on_tcp(settings.listening) : Listener{});
  wish.hub = listener->endpoint;
  const int rank = parent->rank();
  const auto wishes = std::make_shared<std::vector<Wish>>(parent->ranks(), wish);
  Checked gather;
  gather.operation.call = {.count = sizeof wish, .kind = Kind::all_gather, .type = DataType::uint8};
  gather.operation.output = reinterpret_cast<std::byte*>(wishes->data());
  gather.operation.input = gather.operation.output + rank * sizeof wish;
  defer(comm, gather);
  defer([=, secret = parent->secret(), host_of = parent->host_of()] {
    if (wish.color == TUTTI_SPLIT_NOCOLOR) return;
    const std::vector<int> members = members_of(wish.color, *wishes);
    const auto new_rank = static_cast<int>(std::ranges::find(members, rank) - members.begin());
    const Wish& first = (*wishes)[members.front()];
    Ticket ticket{secret.derive(first.salt)};
    if (std::ranges::any_of(members, [&](int member) { return host_of[member] != host_of[rank]; }))
      ticket.hub = first.hub;
    if (ticket.hub && new_rank == 0) open_hub(std::move(listener->socket), ticket.secret);
    *newcomm = join(ticket, new_rank, static_cast<int>(members.size()), settings);
  });
}

// Reports a failure only if no earlier call has.
void destroy(tuttiComm_t comm) {
  if (!comm) return;
  std::optional<Error> news;
  if (comm->made_here()) {
    const tuttiComm::Use communicator(comm);
    try {
      if (!communicator->monitor().reported()) communicator->finalize();
    } catch (const Error& error) {
      news = error;
    }
  }
  comm->close();
  if (news) throw Error(*news);
}

}  // namespace
}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiGetUniqueId(tuttiUniqueId* uniqueId) {
  return api::guarded(__func__, [&] {
    tuttiUniqueId& id = api::required(uniqueId, "uniqueId");
    id = tutti::make_unique_id(tutti::settings_from_environment().listening);
  });
}

tuttiResult_t tuttiCommInitRank(tuttiComm_t* comm, int nranks, tuttiUniqueId commId, int rank) {
  return api::as_group(__func__, [&] { api::init_rank(comm, nranks, commId, rank, nullptr); });
}

tuttiResult_t tuttiCommInitRankConfig(tuttiComm_t* comm, int nranks, tuttiUniqueId commId, int rank,
                                      tuttiConfig_t* config) {
  return api::as_group(__func__, [&] { api::init_rank(comm, nranks, commId, rank, config); });
}

tuttiResult_t tuttiCommInitAll(tuttiComm_t* comms, int ndev, const int* devlist) {
  return api::as_group(__func__, [&] { api::init_all(comms, ndev, devlist); });
}

tuttiResult_t tuttiCommSplit(tuttiComm_t comm, int color, int key, tuttiComm_t* newcomm,
                             tuttiConfig_t* config) {
  return api::as_group(__func__, [&] { api::split(comm, {color, key}, newcomm, config); });
}

tuttiResult_t tuttiCommFinalize(tuttiComm_t comm) {
  return api::guarded(__func__, [&] { tuttiComm::Use(comm)->finalize(); });
}

tuttiResult_t tuttiCommDestroy(tuttiComm_t comm) {
  return api::guarded(__func__, [&] { api::destroy(comm); });
}

tuttiResult_t tuttiCommAbort(tuttiComm_t comm) {
  return api::guarded(__func__, [&] {
    if (comm) comm->close();
  });
}
