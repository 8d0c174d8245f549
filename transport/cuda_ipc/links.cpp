#include "transport/cuda_ipc/links.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>
#include <string>

namespace tutti::cuda {
namespace {

constexpr std::size_t kLargestPage = std::size_t{64} << 10;
constexpr std::size_t kProofBytes = 1024;

// `wishes` has the peers that each rank would link to. Returns those of `rank` that would link to it too.
RankSet mutual(const std::vector<RankSet>& wishes, int rank) {
  RankSet agreed;
  for (int peer = 0; peer < std::ssize(wishes); ++peer)
    agreed[peer] = wishes[rank][peer] && wishes[peer][rank];
  return agreed;
}

// The ranks whose GPUs `device` may have peer access to. GPUs that this process cannot see are included.
RankSet reachable_from(int device, const std::vector<GpuId>& gpus) {
  int devices = 0;
  check(cudaGetDeviceCount(&devices), "count the GPUs");
  RankSet reachable = ~RankSet();
  for (int other = 0; other < devices; ++other) {
    int possible = 0;
    if (other == device || (succeeded(cudaDeviceCanAccessPeer(&possible, device, other)) && possible != 0))
      continue;
    const GpuId beyond = id_of(other);
    for (int rank = 0; rank < std::ssize(gpus); ++rank) {
      if (gpus[rank] == beyond) reachable.reset(rank);
    }
  }
  return reachable;
}

RankSet in_this_process(Oob& oob, const std::shared_ptr<void>& marker) {
  const std::vector<Token> tokens = oob.all_gather(publish(marker));
  RankSet here;
  for (int rank = 0; rank < oob.ranks(); ++rank) {
    if (published(tokens[rank])) here.set(rank);
  }
  return here;
}

std::vector<std::byte> proof_for(int sender, int receiver, Sharing sharing) {
  std::seed_seq seed{sender, receiver, static_cast<int>(sharing)};
  std::minstd_rand random(seed);
  std::vector<std::byte> proof(kProofBytes);
  std::ranges::generate(proof, [&] { return static_cast<std::byte>(random()); });
  return proof;
}

}  // namespace

GpuId id_of(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "read a GPU's properties");
  return std::bit_cast<GpuId>(properties.uuid);
}

// Tries one way of sharing on the pairs that have no link yet.
class Links::Attempt {
 public:
  Attempt(Links& links, Oob& oob, const LinkOptions& options)
      : owner_(links),
        oob_(oob),
        options_(options),
        me_(oob.rank()),
        area_((options.bytes + kLargestPage - 1) / kLargestPage * kLargestPage),
        page_(links.page_.emplace(kProofBytes)),
        failures_(oob.ranks()) {}

  // Returns the peers that it linked.
  RankSet run(Sharing sharing, RankSet candidates) {
    const std::vector<RankSet> wishes = oob_.all_gather(candidates);
    if (std::ranges::all_of(wishes, [](const RankSet& wish) { return wish.none(); })) return {};
    const RankSet mapped = map_slabs(sharing, wishes);
    const RankSet linked = mutual(oob_.all_gather(prove(sharing, mapped)), me_);
    for_each(mutual(wishes, me_) & ~linked, [&](int peer) {
      if (failures_[peer].empty())
        failures_[peer] = "test data did not arrive intact, or that rank could not map it";
    });
    for_each(mapped & ~linked, [&](int peer) { owner_.links_[peer] = {}; });
    return linked;
  }

  // Why the link to the peer failed, or empty if no attempt has failed.
  [[nodiscard]] const std::string& failure(int peer) const { return failures_[peer]; }

 private:
  template <typename Visit>
  void for_each(const RankSet& set, Visit visit) const {
    for (int rank = 0; rank < oob_.ranks(); ++rank) {
      if (set[rank]) visit(rank);
    }
  }

  template <typename Work>
  void try_for(const RankSet& peers, Work work) {
    try {
      work();
    } catch (const Error& error) {
      for_each(peers, [&](int peer) { failures_[peer] = error.what(); });
    }
  }

  // A slab has one area for each of its owner's partners, in rank order.
  [[nodiscard]] std::size_t area_of(int rank, RankSet partners) const {
    return (partners << (partners.size() - rank)).count() * area_;
  }

  RankSet map_slabs(Sharing sharing, const std::vector<RankSet>& wishes) {
    const RankSet partners = mutual(wishes, me_);
    Slab slab;
    if (partners.any()) {
      try_for(partners, [&] {
        slab =
            make_slab(sharing, options_.device, partners.count() * area_, options_.stream, owner_.own_slabs_);
      });
    }
    if (sharing == Sharing::legacy_ipc && slab.memory) owner_.legacy_importers_ = partners;
    const std::vector<Offer> offers = oob_.all_gather(slab.offer);
    const std::vector<Descriptor> descriptors = oob_.share(std::exchange(slab.descriptor, {}));
    RankSet mapped;
    for_each(slab.memory ? partners : RankSet(), [&](int peer) {
      if (offers[peer].bytes == 0) return;
      try_for(RankSet().set(peer), [&] {
        View outbox = map_slab(sharing, options_.device, offers[peer], descriptors[peer],
                               area_of(me_, mutual(wishes, peer)), area_, owner_.peers_slabs_);
        owner_.links_[peer] = {slab.memory.get() + area_of(peer, partners), std::move(outbox), sharing};
        mapped.set(peer);
      });
    });
    return mapped;
  }

  bool holds(const std::byte* area, const std::vector<std::byte>& proof) {
    std::memset(page_.get(), 0, kProofBytes);
    options_.copy(page_.on_gpu(page_.get()), area, kProofBytes);
    return std::ranges::equal(proof, std::span(page_.get(), kProofBytes));
  }

  // Returns the peers whose data arrived intact, and whose memory can be read too.
  RankSet prove(Sharing sharing, RankSet mapped) {
    std::byte* page = page_.on_gpu(page_.get());
    RankSet proved;
    for_each(mapped, [&](int peer) {
      std::byte* outbox = owner_.links_[peer].outbox.get();
      const std::vector<std::byte> proof = proof_for(me_, peer, sharing);
      std::ranges::copy(proof, page_.get());
      options_.copy(outbox, page, kProofBytes);
      proved[peer] = holds(outbox, proof);
    });
    oob_.barrier();
    for_each(mapped, [&](int peer) {
      std::byte* inbox = owner_.links_[peer].inbox;
      if (!holds(inbox, proof_for(peer, me_, sharing))) proved.reset(peer);
      std::memset(page_.get(), 0, kProofBytes);
      options_.copy(inbox, page, kProofBytes);
    });
    return proved;
  }

  Links& owner_;
  Oob& oob_;
  const LinkOptions& options_;
  int me_;
  std::size_t area_;
  const PinnedMemory& page_;
  std::vector<std::string> failures_;  // by peer
};

// Gives the peers a socket that closes when this rank releases its links or dies. It is a socket, not a pipe,
// because shutting one down also ends the copies that forked children hold.
void Links::exchange_liveness_sockets(Oob& oob, bool needed) {
  std::array ends = {-1, -1};
  if (needed) checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket");
  liveness_socket_ = Descriptor(ends[0]);
  peer_liveness_sockets_ = oob.share(Descriptor(ends[1]));
}

bool Links::is_attached(int peer) const {
  pollfd watch{peer_liveness_sockets_[peer].get(), POLLIN, 0};
  return poll(&watch, 1, 0) != 1;
}

void Links::connect(Oob& oob, const LinkOptions& options) {
  const int me = oob.rank();
  links_.resize(oob.ranks());
  const auto marker = std::make_shared<char>();
  const RankSet here = in_this_process(oob, marker);
  const RankSet reachable = allowed_.gpu_memory ? reachable_from(options.device, options.gpus) : RankSet();
  RankSet unlinked = options.peers;
  exchange_liveness_sockets(oob, (unlinked & ~here).any());

  Attempt attempt(*this, oob, options);
  unlinked &= ~attempt.run(Sharing::pointer, unlinked & reachable & here);
  if (allowed_.descriptors) unlinked &= ~attempt.run(Sharing::descriptor, unlinked & reachable & ~here);
  unlinked &= ~attempt.run(Sharing::legacy_ipc, unlinked & reachable & ~here);
  for (int peer = 0; peer < oob.ranks() && allowed_.gpu_memory; ++peer) {
    if (!unlinked[peer]) continue;
    const std::string& why = attempt.failure(peer);
    const std::string reason = why.empty() ? "CUDA offers no peer access between them" : why;
    if (!allowed_.pinned)
      fail(tuttiInvalidUsage,
           "init: rank {} has no link to the GPU of rank {}: {}. Allow cuda_pinned in TUTTI_TRANSPORT.", me,
           peer, reason);
    oob.log(fmt::format("rank {} reaches the GPU of rank {} through host memory, which is slower: {}", me,
                        peer, reason),
            why.empty());
    if (!why.empty()) break;  // one fault usually breaks many links
  }
  unlinked &= ~attempt.run(Sharing::pinned, unlinked);
  for (int peer = 0; peer < oob.ranks(); ++peer) {
    if (unlinked[peer])
      fail(tuttiSystemError,
           "rank {} has no link to the GPU of rank {}, not even through pinned host memory ({}). Check the "
           "free memory of the GPUs and the host.",
           me, peer, attempt.failure(peer));
  }
}

std::vector<std::string_view> Links::names() const {
  constexpr std::array kBySharing = {"cuda_p2p", "cuda_ipc", "cuda_ipc", "cuda_pinned"};
  std::vector<std::string_view> names;
  for (std::size_t way = 0; way < kBySharing.size(); ++way) {
    const auto uses = [&](const Link& link) { return link.outbox && link.sharing == Sharing(way); };
    if (std::ranges::any_of(links_, uses)) names.emplace_back(kBySharing.at(way));
  }
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

bool Links::release() {
  links_.clear();
  peers_slabs_.views.clear();
  if (liveness_socket_) shutdown(liveness_socket_.get(), SHUT_RDWR);
  for (int peer = 0; peer < std::ssize(peer_liveness_sockets_); ++peer) {
    if (legacy_importers_[peer] && is_attached(peer)) return false;
  }
  return true;
}

}  // namespace tutti::cuda
