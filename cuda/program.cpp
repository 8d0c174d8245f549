#include "cuda/program.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "tutti/detail/core/error.hpp"

namespace tutti::cuda {
namespace {

constexpr int kMostMoves = 128;  // the most repeats that share a stage, which bounds its operands
constexpr int kMostSmallOperands = kMaxThreads / 2;  // the small-message path has a thread for each

bool changes_peers(const Step& step) {
  const auto changes = [](const Place& place) { return place.where == Where::peer && place.stride != 0; };
  return std::ranges::any_of(sources_of(step), changes) ||
         std::ranges::any_of(destinations_of(step), changes);
}

std::uint16_t operands_in(std::span<const Place> places) {
  int operands = 0;
  for (const Place& place : places) operands += place.count;
  return operands;
}

using StageWords = std::array<std::uint64_t, sizeof(Stage) / sizeof(std::uint64_t)>;

template <typename Record>
void append(std::vector<std::uint64_t>& words, const Record& record) {
  for (const auto word :
       std::bit_cast<std::array<std::uint64_t, sizeof record / sizeof(std::uint64_t)>>(record))
    words.push_back(word);
}

}  // namespace

void ProgramTable::start_lane(Program& program, int after) const {
  if (program.lane_count == 0) program.first_word = words_.size();
  LaneSpec& lane = program.lanes.at(program.lane_count++);
  lane.first_word = words_.size() - program.first_word;
  lane.first_operand = program.operands;
  lane.after = static_cast<std::int16_t>(after);
}

void ProgramTable::add_stage(Program& program, Stage stage, const std::vector<OperandSpec>& specs) {
  stage.words = StageWords().size() + specs.size();
  LaneSpec& lane = program.lanes.at(program.lane_count - 1);
  stage.first_operand = lane.first_operand;
  append(words_, stage);
  for (const OperandSpec& spec : specs) append(words_, spec);

  program.operands = std::max(program.operands, lane.first_operand + stage.operands());
  if (program.operands > kMaxOperands || words_.size() - program.first_word > UINT16_MAX)
    fail(tuttiInvalidUsage,
         "a schedule for {} ranks is too large for a GPU, which holds {} sources and "
         "destinations at once. Use fewer ranks.",
         ranks_, kMaxOperands);
  lane.words += stage.words;
}

// Independent repeats become the moves of one stage. Others stay repeats, unless each has its own peers.
void ProgramTable::add_step(Program& program, const Schedule& schedule, Kind kind, const Step& step,
                            int channel) {
  const bool together = has_independent_repeats(step);
  const int per_stage = together ? kMostMoves : changes_peers(step) ? 1 : step.repeats;
  for (int first = 0; first < step.repeats; first += per_stage) {
    const auto repeats = static_cast<std::uint16_t>(std::min(per_stage, step.repeats - first));
    std::vector<OperandSpec> specs;
    const auto add_specs = [&](std::span<const Place> places, int repeat, bool is_source) {
      for (const Place& place : places) {
        for (int k = 0; k < place.count; ++k) {
          int index = place.at(repeat, k, ranks_);
          if (place.where == Where::peer)
            index = fifo_end_index(channel, schedule.rank_at(index), is_source, ranks_);
          specs.push_back({static_cast<std::uint16_t>(index), place.stride, place.where, is_source,
                           !schedule.order.empty() && has_block_per_rank(kind, place.where)});
        }
      }
    };
    const std::uint16_t at_once = together ? repeats : 1;
    for (int repeat = first; repeat < first + at_once; ++repeat) {
      add_specs(sources_of(step), repeat, true);
      add_specs(destinations_of(step), repeat, false);
    }
    add_stage(program,
              {.moves = together ? repeats : static_cast<std::uint16_t>(step.width),
               .sources = operands_in(sources_of(step)),
               .destinations = operands_in(destinations_of(step)),
               .repeats = static_cast<std::uint16_t>(repeats / at_once),
               .run = static_cast<std::uint16_t>(step.run),
               .finishes = step.finishes,
               .is_wide = step.width > 1},
              specs);
  }
}

// Adds the form that the small-message path takes, if the program that was added last is short and plain
// enough.
void ProgramTable::add_small_form(Program& program, int depth) {
  if (program.lane_count != 1) return;
  std::vector<Stage> stages;
  std::vector<OperandSpec> specs;
  for (std::size_t word = program.first_word; word < words_.size(); word += stages.back().words) {
    Stage& stage = stages.emplace_back(std::bit_cast<Stage>(StageWords{words_[word], words_[word + 1]}));
    if (stages.size() > kSmallStages || stage.repeats > 1 || stage.is_wide ||
        (stage.sources > 1 && stage.moves > 1))
      return;
    stage.first_operand = specs.size();
    for (int i = 0; i < stage.operands(); ++i)
      specs.push_back(std::bit_cast<OperandSpec>(words_[word + StageWords().size() + i]));
  }
  if (specs.size() > kMostSmallOperands) return;
  std::map<int, OperandSpec*> latest;  // by FIFO
  for (OperandSpec& spec : specs) {
    if (spec.where == Where::scratch || spec.is_reordered) return;
    if (spec.where != Where::peer) continue;
    OperandSpec* earlier = std::exchange(latest[spec.index], &spec);
    spec.ordinal = earlier ? earlier->ordinal + 1 : 0;
    spec.completes = spec.ordinal + 1;
    if (earlier) earlier->completes = 0;
    if (spec.ordinal >= depth) return;
  }
  program.small = {
      static_cast<std::uint16_t>(words_.size() - program.first_word),
      static_cast<std::uint16_t>(specs.size()), static_cast<std::uint16_t>(stages.front().operands()),
      static_cast<std::uint8_t>(stages.size()),
      stages.back().sources > 1 && stages.back().destinations == 1 && specs.back().where != Where::peer};
  stages.resize(kSmallStages);
  for (const Stage& stage : stages) append(words_, stage);
  for (const OperandSpec& spec : specs) append(words_, spec);
}

Program ProgramTable::add(const Schedule& schedule, Kind kind) {
  Program program{.blocks = schedule.blocks, .widest = schedule.widest, .group = schedule.group};
  for (const Lane& lane : schedule.lanes) {
    start_lane(program, lane.after);
    for (const Step& step : std::span(schedule.steps).subspan(lane.first_step, lane.step_count))
      add_step(program, schedule, kind, step, lane.channel);
  }
  add_small_form(program, kMinFifoDepth);
  return program;
}

Program ProgramTable::add_transfer(Kind kind, int peer, int messages) {
  const bool receives = kind == Kind::receive;
  std::vector<OperandSpec> specs;
  for (int message = 0; message < messages; ++message) {
    const OperandSpec block{.index = static_cast<std::uint16_t>(message),
                            .where = receives ? Where::output : Where::input};
    const OperandSpec fifo{
        .index = static_cast<std::uint16_t>(fifo_end_index(kPairChannel, peer, receives, ranks_)),
        .where = Where::peer,
        .is_source = receives,
        .ordinal = static_cast<std::uint8_t>(message),
        .completes = static_cast<std::uint8_t>(message + 1 == messages ? messages : 0)};
    specs.insert(specs.end(), {receives ? fifo : block, receives ? block : fifo});
  }
  Program program{.blocks = messages};
  start_lane(program, -1);
  add_stage(program, {.moves = static_cast<std::uint16_t>(messages), .sources = 1, .destinations = 1}, specs);
  add_small_form(program, messages);
  return program;
}

Program ProgramTable::add_copy() {
  Program program;
  start_lane(program, -1);
  add_stage(program, {.sources = 1, .destinations = 1}, {{.where = Where::input}, {.where = Where::output}});
  add_small_form(program, 1);
  return program;
}

// The words are padded, since the kernel loads a spec for each operand that it could hold, before it knows
// how many the stage has.
std::vector<std::uint64_t> ProgramTable::words() const {
  std::vector<std::uint64_t> padded = words_;
  padded.resize(padded.size() + kMaxOperands);
  return padded;
}

}  // namespace tutti::cuda
