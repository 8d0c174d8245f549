#include "transport/socket/secret.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sodium.h>

#include <bit>
#include <span>

#include "tutti/detail/core/error.hpp"

namespace tutti {
namespace {

static_assert(sizeof(Token) == crypto_auth_KEYBYTES);
static_assert(sizeof(Token) == crypto_auth_BYTES);

Token mac(const Token& key, std::span<const std::byte> message) {
  Token code{};
  crypto_auth(code.data(), reinterpret_cast<const unsigned char*>(message.data()), message.size(),
              key.data());
  return code;
}

}  // namespace

Token random_token() {
  if (sodium_init() < 0) fail(tuttiSystemError, "cannot start libsodium");
  Token token{};
  randombytes_buf(token.data(), token.size());
  return token;
}

std::uint64_t random_word() { return std::bit_cast<std::array<std::uint64_t, 4>>(random_token())[0]; }

Token hash_of(std::string_view text) {
  Token hash{};
  crypto_hash_sha256(hash.data(), reinterpret_cast<const unsigned char*>(text.data()), text.size());
  return hash;
}

std::uint64_t digest_of(std::string_view text) {
  return std::bit_cast<std::array<std::uint64_t, 4>>(hash_of(text))[0];
}

Secret Secret::derive(std::string_view purpose) const {
  return Secret(mac(key_, std::as_bytes(std::span(purpose))));
}

Secret Secret::derive(const Token& salt) const { return Secret(mac(key_, std::as_bytes(std::span(salt)))); }

std::string Secret::public_name() const {
  const Token name = id();
  return fmt::format("tutti-{:02x}", fmt::join(std::span(name).first(16), ""));
}

Token Secret::prove(Proof kind, const Challenge& challenge) const {
  constexpr std::array kPurposes{"hello", "server", "client", "channel"};
  return mac(derive(kPurposes.at(static_cast<std::size_t>(kind))).key_,
             std::as_bytes(std::span(&challenge, 1)));
}

void Secret::apply_cipher(std::span<std::byte> message) const {
  auto* bytes = reinterpret_cast<unsigned char*>(message.data());
  crypto_stream_xor(bytes, bytes, message.size(), Token{}.data(), derive("cipher").key_.data());
}

bool Secret::verify(Proof kind, const Challenge& challenge, const Token& proof) const {
  return crypto_verify_32(prove(kind, challenge).data(), proof.data()) == 0;
}

}  // namespace tutti
