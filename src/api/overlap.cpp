#include "src/api/overlap.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "tutti/detail/text/names.hpp"

namespace tutti::api {
namespace {

const Call& call_of(const Deferred& deferred) { return deferred.call.operation.call; }

// Whether the two calls run one after the other, as a rank's collectives do, and its receives from one peer.
bool are_ordered(const Deferred& one, const Deferred& other) {
  if (&one == &other) return true;
  if (one.handle != other.handle || one.call.on_gpu != other.call.on_gpu) return false;
  const Call& first = call_of(one);
  const Call& second = call_of(other);
  if (is_collective(first.kind)) return is_collective(second.kind);
  return first.kind == second.kind && first.root == second.root && first.tagged == 0 && second.tagged == 0;
}

// Among accesses of different classes, the two that reach furthest.
template <typename Access, typename Alike>
class Furthest {
 public:
  explicit Furthest(const Alike& alike) : alike_(alike) {}

  void add(const Access& access) {
    const Access*& rival = first_ && alike_(*first_, access) ? first_ : second_;
    if (!rival || rival->end < access.end) rival = &access;
    if (second_ && (!first_ || first_->end < second_->end)) std::swap(first_, second_);
  }
  // One of another class that reaches into the access, which starts no earlier than any that was added.
  [[nodiscard]] const Access* reaching(const Access& access) const {
    const Access* other = first_ && alike_(*first_, access) ? second_ : first_;
    return other && other->end > access.start ? other : nullptr;
  }

 private:
  const Alike& alike_;
  const Access* first_ = nullptr;
  const Access* second_ = nullptr;
};

// The calls of two accesses that overlap and are not alike, of which one writes. They are sorted by start.
template <typename Access, typename Alike>
std::optional<std::pair<std::uint32_t, std::uint32_t>> find_conflict(const std::vector<Access>& accesses,
                                                                     const Alike& alike) {
  Furthest<Access, Alike> any(alike);
  Furthest<Access, Alike> writes(alike);
  for (const Access& access : accesses) {
    if (const Access* other = (access.writes ? any : writes).reaching(access))
      return std::minmax(other->call, access.call);
    any.add(access);
    if (access.writes) writes.add(access);
  }
  return std::nullopt;
}

[[noreturn]] void refuse_overlap(std::span<const Deferred> calls, std::uint32_t earlier,
                                 std::uint32_t later) {
  const auto describe = [&](std::uint32_t place) {
    return fmt::format("call {} ({} on rank {})", place + 1, name_of(call_of(calls[place]).kind),
                       calls[place].rank);
  };
  fail(tuttiInvalidUsage,
       "{} and {} of a group use the same memory, one of them writes it, and they would run at the same "
       "time. Give them separate buffers, or end the group between them.",
       describe(earlier), describe(later));
}

}  // namespace

void Overlaps::add_accesses(const Deferred& deferred, std::uint32_t place) {
  const Operation& operation = deferred.call.operation;
  const Kind kind = operation.call.kind;
  const auto add = [&](const void* start, std::uint64_t bytes, bool writes) {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    if (start && bytes > 0) accesses_.push_back({address, address + bytes, place, writes});
  };
  const std::uint64_t input_bytes = operation.input_bytes(deferred.ranks);
  const std::uint64_t output_bytes = operation.output_bytes(deferred.ranks);
  add(operation.input, input_bytes, false);
  add(operation.premultiplier.resident, size_of(operation.call.type), false);
  if (!operation.in_place || reduces(kind) || kind == Kind::all_to_all)
    return add(operation.output, output_bytes, true);
  // In place, the other collectives leave the rank's own block as it is.
  if (!output_per_rank(kind)) return;
  const std::uint64_t before = operation.input - operation.output;
  add(operation.output, before, true);
  add(operation.input + input_bytes, output_bytes - before - input_bytes, true);
}

// For each call, whether it is a rank's send to itself or the matching receive, and both have one buffer.
std::pmr::vector<bool> Overlaps::find_copies_in_place(std::span<const Deferred> calls) {
  std::pmr::map<std::tuple<tuttiComm*, bool, Kind>, std::pmr::vector<std::uint32_t>> own_transfers(pool());
  for (std::uint32_t place = 0; place < calls.size(); ++place) {
    const Call& call = call_of(calls[place]);
    if (is_self_transfer(call, calls[place].rank) && call.tagged == 0 && call.count > 0)
      own_transfers[{calls[place].handle, calls[place].call.on_gpu, call.kind}].push_back(place);
  }
  std::pmr::vector<bool> in_place(calls.size(), false, pool());
  for (const auto& [key, receives] : own_transfers) {
    const auto sends = own_transfers.find({std::get<0>(key), std::get<1>(key), Kind::send});
    if (std::get<2>(key) != Kind::receive || sends == own_transfers.end()) continue;
    for (std::size_t k = 0; k < std::min(receives.size(), sends->second.size()); ++k)
      in_place[receives[k]] = in_place[sends->second[k]] =
          calls[receives[k]].call.operation.output == calls[sends->second[k]].call.operation.input;
  }
  return in_place;
}

// A send takes what its buffer held before the group, which is what its caller expects only if no earlier
// call writes there.
void Overlaps::resolve_sends(std::span<Deferred> calls) {
  // Such a receive writes back what is there, which is harmless unless another call writes there too.
  const std::pmr::vector<bool> in_place = find_copies_in_place(calls);
  std::erase_if(accesses_, [&](const Access& access) { return in_place[access.call] && access.writes; });
  std::ranges::sort(accesses_, {}, &Access::call);
  std::pmr::map<std::uintptr_t, Access> written(pool());  // apart from each other, by their ends
  const auto writer_in = [&](const Access& access) {
    const auto found = written.upper_bound(access.start);
    return found != written.end() && found->second.start < access.end ? found : written.end();
  };
  const auto is_send = [&](const Access& access) { return call_of(calls[access.call]).kind == Kind::send; };
  for (const Access& access : accesses_) {
    if (const auto earlier = writer_in(access); is_send(access) && earlier != written.end())
      refuse_overlap(calls, earlier->second.call, access.call);
    if (!access.writes) continue;
    // The new range replaces what it covers of the older ones.
    for (auto older = writer_in(access); older != written.end(); older = writer_in(access)) {
      const Access whole = written.extract(older).mapped();
      if (whole.start < access.start) written[access.start] = {whole.start, access.start, whole.call, true};
      if (whole.end > access.end) written[whole.end] = {access.end, whole.end, whole.call, true};
    }
    written[access.end] = access;
  }
  for (const Access& access : accesses_) {
    const auto later = writer_in(access);
    if (!is_send(access) || later == written.end()) continue;
    if (in_place[access.call]) refuse_overlap(calls, access.call, later->second.call);
    calls[access.call].call.copies_input = true;
  }
  std::erase_if(accesses_, is_send);
}

void Overlaps::resolve(std::span<Deferred> calls) {
  accesses_.clear();
  for (std::uint32_t place = 0; place < calls.size(); ++place) add_accesses(calls[place], place);
  const auto same_call = [](const Access& one, const Access& other) { return one.call == other.call; };
  std::ranges::sort(accesses_, {}, &Access::start);
  if (!find_conflict(accesses_, same_call)) return;

  resolve_sends(calls);
  std::ranges::sort(accesses_, {}, &Access::start);
  const auto ordered = [&](const Access& one, const Access& other) {
    return are_ordered(calls[one.call], calls[other.call]);
  };
  if (const auto conflict = find_conflict(accesses_, ordered))
    refuse_overlap(calls, conflict->first, conflict->second);
  if (!find_conflict(accesses_, same_call)) return;
  for (Deferred& each : calls) each.call.awaits_earlier = call_of(each).kind != Kind::send;
}

}  // namespace tutti::api
