// A lane takes a step when its messages have come, and its next when those that it sent have left.
#include "tools/simulate/simulator/stepwise.hpp"

#include <queue>
#include <tuple>

#include "tutti/detail/core/error.hpp"

namespace tutti::tools {
namespace {

class Simulation {
 public:
  Simulation(const Traffic& traffic, const Cluster& cluster, Pipeline pipeline)
      : traffic_(traffic),
        cluster_(cluster),
        pipeline_(pipeline),
        tiles_(static_cast<int>(pipeline.tiles())),
        lanes_(traffic.lanes.size()),
        inboxes_(traffic.fifos.size()),
        rank_free_(cluster.ranks),
        out_free_(cluster.ports()),
        in_free_(cluster.ports()) {}

  double run() {
    for (int lane = 0; lane < std::ssize(lanes_); ++lane) lanes_[lane].tile = traffic_.lanes[lane].stripe;
    for (int lane = 0; lane < std::ssize(lanes_); ++lane) begin_move(lane);
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      now_ = event.time;
      handle(event);
    }
    if (std::ranges::any_of(lanes_, [&](const Progress& lane) { return lane.tile < tiles_; }))
      fail(tuttiInternalError, "the schedules deadlock; the verifier will say where");
    return now_;
  }

 private:
  static constexpr int kNone = -1;
  enum class What : std::uint8_t { worked, reached_port, arrived, moved };
  struct Event {
    double time;
    std::uint32_t number;  // events at the same time keep their order
    What what;
    int lane;
    int fifo;
    bool operator<(const Event& other) const {
      return std::tie(other.time, other.number) < std::tie(time, number);
    }
  };
  struct Progress {
    int tile = 0;
    int move = 0;
    int received = 0;
    int unsent = 0;
    double sent_at = 0;
    bool behind = false;  // it waits for another lane
  };
  struct Inbox {
    int unread = 0;
    int reader = kNone;  // the lane that waits here
  };

  void at(double time, What what, int lane, int fifo = kNone) {
    events_.push({time, next_number_++, what, lane, fifo});
  }

  void handle(const Event& event) {
    switch (event.what) {
      case What::worked:
        return send(event.lane);
      case What::reached_port:
        return enter(event.lane, event.fifo);
      case What::arrived:
        return deliver(event.fifo);
      case What::moved:
        return end_move(event.lane);
    }
  }

  [[nodiscard]] const Traffic::Move& move_of(int lane) const {
    return traffic_.moves[traffic_.lanes[lane].first_move + lanes_[lane].move];
  }
  [[nodiscard]] double bytes_of(int lane) const {
    return move_of(lane).width * pipeline_.length(lanes_[lane].tile);
  }
  [[nodiscard]] Link link_of(int fifo) const {
    return cluster_.link(traffic_.fifos[fifo].from, traffic_.fifos[fifo].to);
  }

  void begin_move(int lane) {
    Progress& progress = lanes_[lane];
    const Traffic::Lane& plan = traffic_.lanes[lane];
    if (progress.tile >= tiles_) return;
    progress.behind = plan.after != kNone && lanes_[plan.after].tile <= progress.tile;
    if (progress.behind) return;
    const Traffic::Move& move = move_of(lane);
    for (; progress.received < move.receives; ++progress.received) {
      Inbox& inbox = inboxes_[traffic_.read_by(move)[progress.received]];
      if (inbox.unread == 0) {
        inbox.reader = lane;
        return;
      }
      --inbox.unread;
    }
    double work = 0;
    for (const int fifo : std::span(traffic_.ends).subspan(move.first_end, move.receives + move.sends))
      work += link_of(fifo).work.at(bytes_of(lane));
    if (work == 0) return send(lane);
    at(occupy(rank_free_[plan.rank], work), What::worked, lane);
  }

  void send(int lane) {
    const Traffic::Move& move = move_of(lane);
    if (move.sends == 0) return at(now_, What::moved, lane);
    lanes_[lane].unsent = move.sends;
    for (const int fifo : traffic_.written_by(move)) {
      const auto [from, to] = traffic_.fifos[fifo];
      double& free = out_free_[cluster_.port(from, to)];
      at(std::max(now_, free), What::reached_port, lane, fifo);
      occupy(free, link_of(fifo).per_byte * bytes_of(lane));
    }
  }

  // The message's first byte has left, and it asks for the receiver's port.
  void enter(int lane, int fifo) {
    const auto [from, to] = traffic_.fifos[fifo];
    const Link link = link_of(fifo);
    const double passed = occupy(in_free_[cluster_.port(to, from)], link.per_byte * bytes_of(lane));
    at(passed + link.latency, What::arrived, kNone, fifo);
    Progress& progress = lanes_[lane];
    progress.sent_at = std::max(progress.sent_at, passed);
    if (--progress.unsent == 0) at(progress.sent_at, What::moved, lane);
  }

  void deliver(int fifo) {
    ++inboxes_[fifo].unread;
    if (const int reader = std::exchange(inboxes_[fifo].reader, kNone); reader != kNone) begin_move(reader);
  }

  void end_move(int lane) {
    Progress& progress = lanes_[lane];
    progress.received = 0;
    if (++progress.move == traffic_.lanes[lane].moves) {
      progress.move = 0;
      progress.tile += traffic_.stripes;
      const int past = std::min(lane + kMaxLanes, static_cast<int>(lanes_.size()));
      for (int other = std::max(lane - kMaxLanes, 0); other < past; ++other) {
        if (traffic_.lanes[other].after == lane && lanes_[other].behind) begin_move(other);
      }
    }
    begin_move(lane);
  }

  // Queues for a rank or a port, and returns when the turn ends.
  double occupy(double& free, double seconds) const { return free = std::max(now_, free) + seconds; }

  const Traffic& traffic_;
  const Cluster& cluster_;
  Pipeline pipeline_;
  int tiles_;
  std::vector<Progress> lanes_;
  std::vector<Inbox> inboxes_;
  std::vector<double> rank_free_;
  std::vector<double> out_free_;
  std::vector<double> in_free_;
  std::priority_queue<Event> events_;
  std::uint32_t next_number_ = 0;
  double now_ = 0;
};

}  // namespace

double stepwise_seconds(const Traffic& traffic, const Cluster& cluster, Pipeline pipeline) {
  return Simulation(traffic, cluster, pipeline).run();
}

}  // namespace tutti::tools
