// Each way of making a call on host memory, beside a blocking all-reduce that is repeated.
#include "bench/micro/two_ranks.hpp"

namespace tutti::bench {
namespace {

class Ways {
 public:
  Ways(tuttiComm_t comm, int rank, std::size_t bytes)
      : comm_(comm), rank_(rank), count_(bytes / sizeof(float)), input_(count_ + kSizes), output_(input_) {}

  void print() {
    const std::vector<std::pair<const char*, std::function<double()>>> ways{
        {"repeated", batch_of([&](int) { all_reduce(count_); })},
        {"sizes", batch_of([&](int call) { all_reduce(count_ - 1 + call % kSizes); })},
        {"group", batch_of([&](int) { grouped([&] { all_reduce(count_); }); })},
        {"background", batch_of([&](int) { finish(begun([&] { all_reduce(count_); })); })},
        {"beside", [&] { return beside_a_receive(); }},
        {"exchange", batch_of([&](int) { exchange(false); })},
        {"with tags", batch_of([&](int) { exchange(true); })},
        {"one way", batch_of([&](int call) { transfer(call % 2 == rank_, false); })},
        {"with tags", batch_of([&](int call) { transfer(call % 2 == rank_, true); })}};
    std::vector<std::function<double()>> batches(ways.size());
    std::ranges::transform(ways, batches.begin(), [](const auto& way) { return way.second; });
    const std::vector<double> figures = compare_batches(batches);
    const double exchange = exchange_nanoseconds(comm_);
    if (rank_ != 0) return;
    fmt::print("{:>8} B, 8 B in {:3.0f} ns: repeated {:7.2f} us", count_ * sizeof(float), exchange,
               figures[0]);
    for (std::size_t k = 1; k < ways.size(); ++k) fmt::print(", {} {:.2f}", ways[k].first, figures[k]);
    fmt::print("\n");
  }

 private:
  static constexpr int kSizes = 3;

  template <typename Call>
  std::function<double()> batch_of(Call call) {
    return [this, call] {
      const int calls = 2 * static_cast<int>(4'000'000 / (count_ + 500) + 2);
      check(tuttiBarrier(comm_));
      return microseconds_of([&] {
               for (int k = 0; k < calls; ++k) call(k);
             }) /
             calls;
    };
  }

  template <typename Calls>
  static void grouped(const Calls& calls) {
    check(tuttiGroupStart());
    calls();
    check(tuttiGroupEnd());
  }
  template <typename Calls>
  static tuttiRequest_t begun(const Calls& calls) {
    tuttiRequest_t request = nullptr;
    check(tuttiGroupStart());
    calls();
    check(tuttiGroupEndAsync(&request, 0));
    return request;
  }
  static void finish(tuttiRequest_t request) {
    check(tuttiRequestWait(request, -1));
    check(tuttiRequestFree(request));
  }

  void all_reduce(std::size_t count) {
    check(tuttiAllReduce(input_.data(), output_.data(), count, tuttiFloat, tuttiSum, comm_, nullptr));
  }
  void transfer(bool sends, bool tagged) {
    const int peer = 1 - rank_;
    if (sends) {
      check(tagged ? tuttiSendTagged(input_.data(), count_, tuttiFloat, peer, 7, comm_)
                   : tuttiSend(input_.data(), count_, tuttiFloat, peer, comm_, nullptr));
    } else {
      check(tagged ? tuttiRecvTagged(output_.data(), count_, tuttiFloat, peer, 7, nullptr, comm_)
                   : tuttiRecv(output_.data(), count_, tuttiFloat, peer, comm_, nullptr));
    }
  }
  void exchange(bool tagged) {
    grouped([&] {
      transfer(true, tagged);
      transfer(false, tagged);
    });
  }
  double beside_a_receive() {
    int received = 0;
    tuttiRequest_t request =
        begun([&] { check(tuttiRecv(&received, 1, tuttiInt, 1 - rank_, comm_, nullptr)); });
    const double time = batch_of([&](int) { all_reduce(count_); })();
    check(tuttiSend(&rank_, 1, tuttiInt, 1 - rank_, comm_, nullptr));
    finish(request);
    return time;
  }

  tuttiComm_t comm_;
  int rank_;
  std::size_t count_;
  std::vector<float> input_;
  std::vector<float> output_;
};

}  // namespace
}  // namespace tutti::bench

int main() {
  return tutti::bench::on_two_ranks([](tuttiComm_t comm, int rank) {
    for (const std::size_t bytes : {8, 200, 1000, 6000, 30'000, 200'000, 1'500'000, 12'000'000})
      tutti::bench::Ways(comm, rank, bytes).print();
  });
}
