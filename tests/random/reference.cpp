#include "tests/random/reference.hpp"

#include <utility>

#include "tests/dice.hpp"

namespace tutti::random_programs {
namespace {

using conformance::Bits;
using conformance::Format;

Bytes draw_contents(const Buffer& buffer, Dice& dice) {
  const Format& format = conformance::kFormats.at(buffer.type);
  const int limit = initial_limit(format);
  std::vector<Bits> floats;
  for (int value = -limit; value <= limit && format.is_float(); ++value)
    floats.push_back(format.encode(value));
  const std::size_t stride = format.is_float() ? format.size : sizeof(Bits);
  Bytes bytes(buffer.bytes + sizeof(Bits));
  for (std::size_t at = 0; at < buffer.bytes; at += stride) {
    const Bits bits = format.is_float() ? dice.one_of(floats) : dice.bits();
    std::memcpy(&bytes[at], &bits, sizeof bits);
  }
  bytes.resize(buffer.bytes);
  return bytes;
}

Bits fold_floats(const Call& call, const std::vector<Bits>& column) {
  double total = call.format().decode(column[0]);
  for (std::size_t rank = 1; rank < column.size(); ++rank) {
    const double value = call.format().decode(column[rank]);
    if (call.op == tuttiSum) total += value;
    if (call.op == tuttiMax) total = std::max(total, value);
    if (call.op == tuttiMin) total = std::min(total, value);
  }
  return call.format().encode(total);
}

Bits combine_integers(const Call& call, Bits a, Bits b) {
  const Bits flip = call.format().is_signed ? call.format().sign_bit() : 0;
  // clang-format off
  switch (call.op) {
    case tuttiProd:   return a * b;
    case tuttiMax:    return std::max(a ^ flip, b ^ flip) ^ flip;
    case tuttiMin:    return std::min(a ^ flip, b ^ flip) ^ flip;
    case tuttiBitAnd: return a & b;
    case tuttiBitOr:  return a | b;
    case tuttiBitXor: return a ^ b;
    default:          return a + b;
  }
  // clang-format on
}

// An average is the wrapped sum, divided towards zero.
Bits fold_integers(const Call& call, const std::vector<Bits>& column) {
  const Format& format = call.format();
  Bits total = column[0];
  for (std::size_t rank = 1; rank < column.size(); ++rank)
    total = combine_integers(call, total, column[rank]) & format.mask();
  if (call.op != tuttiAvg) return total;
  return format.is_signed ? format.sign_extended(total) / call.ranks : total / column.size();
}

Bytes fold(const Call& call, const std::vector<const std::byte*>& parts) {
  const Format& format = call.format();
  Bytes result(call.output_range().bytes);
  std::vector<Bits> column(parts.size());
  for (std::size_t at = 0; at < result.size(); at += format.size) {
    for (std::size_t rank = 0; rank < parts.size(); ++rank) column[rank] = format.load(parts[rank] + at);
    const Bits bits = format.is_float() ? fold_floats(call, column) : fold_integers(call, column);
    std::memcpy(&result[at], &bits, format.size);
  }
  return result;
}

// How many bytes of that rank's input go into the call's output.
std::size_t bytes_from(const Call& call, int rank, int source) {
  const std::size_t output = call.output_range().bytes;
  if (reduces(call.kind)) return output;
  if (call.kind == Kind::all_gather_v) return call.counts[rank] * call.format().size;
  if (call.kind == Kind::all_to_all_v) return call.recv_counts[rank] * call.format().size;
  if (call.kind == Kind::broadcast || call.kind == Kind::scatter || call.kind == Kind::recv)
    return rank == (call.is_from_any_rank() ? source : call.peer) ? output : 0;
  return output / call.ranks;
}

// Where in the giver's input the part for that rank starts.
std::size_t offset_for(const Call& giver, int rank) {
  if (giver.kind == Kind::reduce_scatter_v) return bytes_before(giver, giver.counts, rank);
  if (giver.kind == Kind::all_to_all_v) return bytes_before(giver, giver.send_counts, rank);
  const bool has_blocks =
      giver.kind == Kind::scatter || giver.kind == Kind::reduce_scatter || giver.kind == Kind::all_to_all;
  return has_blocks ? rank * giver.count * giver.format().size : 0;
}

bool agree(const Call& taker, const Call& giver) {
  if (taker.on_gpu != giver.on_gpu) return false;
  if (taker.kind == Kind::recv) {
    return giver.kind == Kind::send && giver.peer == taker.rank && giver.tag == taker.tag &&
           giver.count == taker.count && giver.type == taker.type;
  }
  return taker.signature() == giver.signature() &&
         (taker.kind != Kind::all_to_all_v || taker.recv_counts[giver.rank] == giver.send_counts[taker.rank]);
}

}  // namespace

Reference::Reference(const Program& program) : program_(program) {
  Dice dice(program.seed);
  for (const Buffer& buffer : program.buffers)
    initial_.push_back(std::make_shared<Bytes>(draw_contents(buffer, dice)));
  current_ = initial_;
  std::map<int, std::vector<const Call*>> operations;
  for (const Call* call : program.calls()) operations[call->operation].push_back(call);
  for (const auto& [number, calls] : operations) run(calls);
}

const Bytes* Reference::result(const Call& call, int source) const {
  const auto found = results_.find({&call, source});
  return found == results_.end() ? nullptr : found->second.get();
}

void Reference::run(const std::vector<const Call*>& operation) {
  folded_parts_.clear();
  for (const Call* call : operation) {
    if (!call->is_from_any_rank()) results_[{call, kNone}] = evaluate(*call, operation, kNone);
    for (int source = 0; source < call->ranks && call->is_from_any_rank(); ++source)
      results_[{call, source}] = evaluate(*call, operation, source);
  }
  for (const Call* call : operation) {
    if (call->output_range().bytes > 0) current_[call->output] = results_[{call, kNone}];
  }
}

Reference::Contents Reference::evaluate(const Call& call, const std::vector<const Call*>& operation,
                                        int source) {
  std::vector<const std::byte*> parts;
  Bytes output;
  for (int rank = 0; rank < call.ranks; ++rank) {
    const std::size_t bytes = bytes_from(call, rank, source);
    if (bytes == 0 && call.kind != Kind::barrier) continue;
    const auto giver = std::ranges::find_if(
        operation, [&](const Call* other) { return other->rank == rank && agree(call, *other); });
    if (giver == operation.end()) return nullptr;
    if (bytes == 0) continue;
    const int input = (*giver)->input;
    if (!current_[input]) return nullptr;
    parts.push_back(current_[input]->data() + program_.buffers[input].offset +
                    (*giver)->input_range().offset + offset_for(**giver, call.rank));
    if (!reduces(call.kind)) output.insert(output.end(), parts.back(), parts.back() + bytes);
  }
  if (parts.empty()) return std::make_shared<Bytes>();
  if (!current_[call.output]) return nullptr;
  if (reduces(call.kind)) {
    if (std::exchange(folded_parts_, parts) != parts) folded_ = fold(call, parts);
    output = folded_;
  }
  const auto contents = std::make_shared<Bytes>(*current_[call.output]);
  std::ranges::copy(output,
                    contents->data() + program_.buffers[call.output].offset + call.output_range().offset);
  return contents;
}

}  // namespace tutti::random_programs
