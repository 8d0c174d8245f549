#include "tests/conformance/trial.hpp"

namespace tutti::conformance {
namespace {

using reference::Bytes;

// A reduce-scatter's input is padded to whole blocks.
std::size_t count_of(const Trial& trial) {
  const std::size_t blocks = trial.kind == Kind::reduce_scatter ? trial.inputs.size() : 1;
  return (trial.inputs[0].size() + blocks - 1) / blocks;
}

std::size_t bytes_for(const Trial& trial) {
  return (trial.inputs[0].size() + trial.inputs.size() + trial.skew) * size_of(trial.type);
}

Bytes output_of(const Trial& trial, const test::Member& me, Workspace& workspace) {
  constexpr std::array kOperators{tuttiSum, tuttiProd,   tuttiMax,   tuttiMin,
                                  tuttiAvg, tuttiBitAnd, tuttiBitOr, tuttiBitXor};
  const std::size_t skew = trial.skew * size_of(trial.type);
  Bytes input(bytes_for(trial));
  Bytes output(skew + count_of(trial) * size_of(trial.type), std::byte{0xc7});
  std::ranges::copy(reference::pack(trial.type, trial.inputs[me.rank]), &input[skew]);
  workspace.clear();
  const std::byte* from = trial.ordinary_memory ? input.data() : workspace.put(input);
  std::byte* to = trial.ordinary_memory ? output.data() : workspace.put(output);

  Arguments arguments{from + skew,
                      to + skew,
                      count_of(trial),
                      static_cast<tuttiDataType_t>(trial.type),
                      kOperators.at(static_cast<std::size_t>(trial.reduce_op)),
                      0,
                      me.comm,
                      workspace.stream()};
  if (std::optional<Bits> scalar = trial.scalar) {
    EXPECT_OK(tuttiRedOpCreatePreMulSum(&arguments.op, &*scalar, arguments.datatype, tuttiScalarHostImmediate,
                                        me.comm));
  }
  EXPECT_OK(invoke(trial.kind, arguments)) << trial;
  if (trial.scalar) {
    EXPECT_OK(tuttiRedOpDestroy(arguments.op, me.comm));
  }
  if (!trial.ordinary_memory) output = workspace.get(to, output.size());
  output.erase(output.begin(), output.begin() + skew);
  return output;
}

Elements put_together(const Trial& trial, const std::vector<Bytes>& outputs) {
  Bytes whole = outputs[0];
  for (std::size_t rank = 1; rank < outputs.size(); ++rank) {
    if (trial.kind == Kind::reduce_scatter)
      whole.insert(whole.end(), outputs[rank].begin(), outputs[rank].end());
    EXPECT_TRUE(trial.kind != Kind::all_reduce || outputs[rank] == whole)
        << trial << ": rank " << rank << " differs";
  }
  const Format& format = kFormats.at(static_cast<std::size_t>(trial.type));
  Elements result(trial.inputs[0].size());
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = format.load(&whole.at(i * format.size));
  return result;
}

Elements defined_result(const Trial& trial) {
  std::vector<Elements> terms = trial.inputs;
  for (Elements& term : terms) {
    if (trial.scalar)
      term = reference::reduced(trial.type, ReduceOp::prod, {term, Elements(term.size(), *trial.scalar)}, 1);
  }
  if (terms.size() == 1) return terms[0];
  return reference::reduced(trial.type, trial.reduce_op, terms, static_cast<double>(terms.size()));
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Trial& trial) {
  return out << shape_of(trial.kind).name << " of " << trial.inputs[0].size() << ' '
             << kFormats.at(static_cast<std::size_t>(trial.type)).name << ", operator "
             << static_cast<int>(trial.reduce_op) << (trial.scalar ? ", pre-multiplied" : "") << ", skew "
             << trial.skew << (trial.ordinary_memory ? ", in ordinary memory" : "");
}

std::vector<Elements> results_of(const char* algorithm, const std::vector<Trial>& trials) {
  World world{.ranks = static_cast<int>(trials.at(0).inputs.size()), .algorithm = algorithm};
  for (const Trial& trial : trials)
    world.bytes = std::max(world.bytes, 2 * (bytes_for(trial) + Workspace::kOverhead));
  std::vector outputs(trials.size(), std::vector<Bytes>(world.ranks));
  with_each_rank(world, [&](test::Member& me, Workspace& workspace) {
    for (std::size_t i = 0; i < trials.size(); ++i) outputs[i][me.rank] = output_of(trials[i], me, workspace);
  });
  std::vector<Elements> results(trials.size());
  std::ranges::transform(trials, outputs, results.begin(), put_together);
  return results;
}

void expect_defined_bits(const char* algorithm, const std::vector<Trial>& trials) {
  const std::vector<Elements> results = results_of(algorithm, trials);
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const Trial& trial = trials[i];
    EXPECT_TRUE(
        reference::holds(trial.type, reference::pack(trial.type, results[i]).data(), defined_result(trial)))
        << trial << ", " << algorithm;
  }
}

}  // namespace tutti::conformance
