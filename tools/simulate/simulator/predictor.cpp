#include "tools/simulate/simulator/predictor.hpp"

#include "algorithms/tiling.hpp"
#include "transport/shm/links.hpp"

namespace tutti::tools {

std::uint64_t library_slot_bytes(const Cluster& cluster) {
  return shm::slot_bytes(cluster.ranks_per_host, cluster.hosts() > 1);
}

Predictor::Predictor(const Algorithm& algorithm, Cluster cluster, const Layout& layout, int root)
    : algorithm_(&algorithm), cluster_(std::move(cluster)) {
  Schedule schedule = schedule_for(algorithm, layout, 0, root);
  blocks_ = schedule.blocks;
  widest_ = schedule.widest;
  const bool stepwise = cluster_.ranks <= kMostStepwiseRanks;
  if (algorithm.has(kSymmetric)) {
    closed_form_ = symmetric_closed_form(algorithm, std::move(schedule), cluster_);
    if (stepwise) traffic_ = traffic_of(algorithm, layout, root);
  } else {
    Traffic traffic = traffic_of(algorithm, layout, root);
    closed_form_ = closed_form_of(traffic, cluster_);
    if (stepwise) traffic_ = std::move(traffic);
  }
}

Pipeline Predictor::pipeline(double bytes, std::uint64_t slot) const {
  const Tiling tiling = tiling_for({}, blocks_, widest_, std::max(slot, widest_ * kMemberAlignment));
  return {bytes / blocks_, static_cast<double>(tiling.tile)};
}

double Predictor::step_by_step(double bytes, std::uint64_t slot, std::int64_t messages) const {
  const Traffic& traffic = traffic_.value();
  const Pipeline all = pipeline(bytes, slot);
  const auto tiles = static_cast<double>(std::max<std::int64_t>(messages / traffic.messages, 1));
  const Pipeline followed{std::min(all.block, tiles * all.tile), all.tile};
  return stepwise_seconds(traffic, cluster_, followed) +
         (closed_form_.seconds(all) - closed_form_.seconds(followed));
}

}  // namespace tutti::tools
