#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

using Token = std::array<unsigned char, 32>;
Token random_token();
std::uint64_t random_word();

// SHA-256, and its first 64 bits. Unlike std::hash, they are the same in every build and on every host.
Token hash_of(std::string_view text);
std::uint64_t digest_of(std::string_view text);

// Each end of a connection contributes a fresh token, so that no proof can be replayed.
struct Challenge {
  Token caller{};
  Token listener{};
};
// In the order in which they are sent. A knock comes before the listener's token, so that is zero in it.
enum class Proof : std::uint8_t { hello, listener, caller };

// What the ranks of one communicator know and nobody else does. It is never sent.
class Secret {
 public:
  explicit Secret(const Token& key) : key_(key) {}

  // An unrelated secret for each purpose.
  [[nodiscard]] Secret derive(std::string_view purpose) const;
  [[nodiscard]] Secret derive(const Token& salt) const;
  // A name that all holders agree on, and that gives nothing away.
  [[nodiscard]] std::string public_name() const;

  [[nodiscard]] Token prove(Proof kind, const Challenge& challenge) const;
  [[nodiscard]] bool verify(Proof kind, const Challenge& challenge, const Token& proof) const;

  auto operator<=>(const Secret&) const = default;  // NOLINT(modernize-use-nullptr): misread

 private:
  Token key_;
};

}  // namespace tutti
