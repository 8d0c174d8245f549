#include "tests/protocols/simulation.hpp"

namespace tutti::simulated {
namespace {

using Fields = std::array<std::uint32_t, 5>;
using Words = std::array<std::uint64_t, 5>;

// Later versions have lower values, so that only the version can make a word rise.
Fields fields_of(std::uint32_t version) { return {~version, 100 - version, 7, 200 - version, ~version}; }

// Leaves the record as a writer would that has stopped after that many words.
void store_part(SharedRecord<Fields>& record, std::uint32_t version, int words) {
  static_assert(sizeof record == sizeof(Words));
  Words before{};
  std::memcpy(before.data(), static_cast<void*>(&record), sizeof before);
  record.store(version, fields_of(version));
  std::memcpy(static_cast<std::uint64_t*>(static_cast<void*>(&record)) + words, before.data() + words,
              (before.size() - words) * sizeof(std::uint64_t));
}

TEST(SharedRecord, NeverReadsTornOrGoesBackWhereverWritersStop) {
  for_seeds(1000, [](Simulation& simulation) {
    SharedRecord<Fields> record{};
    std::uint32_t begun = 0;
    std::uint32_t finished = 0;
    for (int store = 0; store < 20; ++store) {
      const std::uint32_t version = simulation.dice.between(1, 2 + store);
      const int words = simulation.dice.one_of({1, 2, 3, 4, 5, 5, 5});
      store_part(record, version, words);
      begun = std::max(begun, version);
      if (words == 5) finished = std::max(finished, version);
      const auto loaded = record.load();
      ASSERT_EQ(loaded.has_value(), begun == finished);
      if (!loaded) continue;
      ASSERT_EQ(loaded->version, finished);
      ASSERT_EQ(loaded->record, fields_of(finished));
    }
  });
}

}  // namespace
}  // namespace tutti::simulated
