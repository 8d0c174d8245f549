#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tutti {

using Token = std::array<unsigned char, 32>;
Token random_token();
std::uint64_t random_word();

// These give SHA-256, and its first 64 bits. Unlike std::hash, they are the same in every build and on every
// host.
Token hash_of(std::string_view text);
std::uint64_t digest_of(std::string_view text);

// Each end of a connection contributes a fresh token, so that no proof can be replayed.
struct Challenge {
  Token client{};
  Token server{};
};
// The first three are the handshake's, in order. A hello comes before the server's token, so that is zero in
// it. `channel` proves a further secret on a connection that is already open.
enum class Proof : std::uint8_t { hello, server, client, channel };

// What the ranks of one communicator know and nobody else does. It is never sent.
class Secret {
 public:
  explicit Secret(const Token& key) : key_(key) {}

  // Each purpose or salt gives an unrelated secret.
  [[nodiscard]] Secret derive(std::string_view purpose) const;
  [[nodiscard]] Secret derive(const Token& salt) const;
  // These two name the secret, and give nothing away.
  [[nodiscard]] Token id() const { return derive("name").key_; }
  [[nodiscard]] std::string public_name() const;

  [[nodiscard]] Token prove(Proof kind, const Challenge& challenge) const;
  [[nodiscard]] bool verify(Proof kind, const Challenge& challenge, const Token& proof) const;

  // Encrypts or decrypts in place. A secret may do so for one message only, so derive one for each.
  void apply_cipher(std::span<std::byte> message) const;

  auto operator<=>(const Secret&) const = default;  // NOLINT(modernize-use-nullptr): misread

 private:
  Token key_;
};

}  // namespace tutti
