#pragma once

#include <bitset>
#include <string>
#include <unordered_map>
#include <vector>

#include "algorithms/verifier/flaw.hpp"

namespace tutti::verifier {

// Stands for data: a block of one rank's input, or a reduction of other symbols. Two symbols are equal only
// if they reduce the same inputs in the same order and grouping, and so have the same bits.
using Symbol = int;

class Symbols {
 public:
  Symbols(int ranks, int blocks) : blocks_(blocks), inputs_(ranks * blocks) {}

  [[nodiscard]] Symbol input(int rank, int block) const { return rank * blocks_ + block; }

  Symbol reduce(const std::vector<Symbol>& parts) {
    if (const auto found = known_.find(parts); found != known_.end()) return found->second;
    Contents whole{{}, 0, block_of(parts[0])};
    for (const Symbol part : parts) {
      const Contents contents = contents_of(part);
      if (contents.block != whole.block) flaw("reduces block {} with block {}", whole.block, contents.block);
      const Ranks twice = whole.ranks & contents.ranks;
      if (twice.any()) flaw("adds in the input of rank {} twice", lowest(twice));
      whole.ranks |= contents.ranks;
      whole.count += contents.count;
    }
    reductions_.push_back(whole);
    return known_[parts] = inputs_ + static_cast<int>(reductions_.size()) - 1;
  }

  [[nodiscard]] int block_of(Symbol symbol) const {
    return symbol < inputs_ ? symbol % blocks_ : reductions_[symbol - inputs_].block;
  }
  [[nodiscard]] int contributions(Symbol symbol) const {
    return symbol < inputs_ ? 1 : reductions_[symbol - inputs_].count;
  }
  [[nodiscard]] std::string describe(Symbol symbol) const {
    const Contents contents = contents_of(symbol);
    if (symbol < inputs_) return fmt::format("block {} of rank {}", contents.block, lowest(contents.ranks));
    return fmt::format("block {} reduced over {} ranks", contents.block, contents.count);
  }

 private:
  using Ranks = std::bitset<TUTTI_MAX_RANKS>;
  struct Contents {
    Ranks ranks;
    int count;
    int block;
  };
  struct Hash {
    std::size_t operator()(const std::vector<Symbol>& parts) const {
      return std::hash<std::string_view>{}(
          {reinterpret_cast<const char*>(parts.data()), parts.size() * sizeof(Symbol)});
    }
  };

  static int lowest(const Ranks& ranks) {
    int rank = 0;
    while (!ranks.test(rank)) ++rank;
    return rank;
  }
  [[nodiscard]] Contents contents_of(Symbol symbol) const {
    return symbol < inputs_ ? Contents{Ranks().set(symbol / blocks_), 1, symbol % blocks_}
                            : reductions_[symbol - inputs_];
  }

  int blocks_;
  int inputs_;  // symbols below this are inputs
  std::vector<Contents> reductions_;
  std::unordered_map<std::vector<Symbol>, Symbol, Hash> known_;
};

}  // namespace tutti::verifier
