#include "ops/text/hashes.h"

#include <farmhash.h>

#include <bit>
#include <cstring>

#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

constexpr uint64_t kMurmurFactor = 0xC6A4A7935BD1E995;

uint64_t ShiftMix(uint64_t x) { return x ^ (x >> 47); }

// Takes up to eight bytes off the front, as a little-endian number.
uint64_t TakeWord(std::string_view& bytes) {
  uint64_t word = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&word), sizeof word));
  return word;
}

uint64_t MurmurRound(uint64_t hash, uint64_t word) {
  return (hash ^ (ShiftMix(word * kMurmurFactor) * kMurmurFactor)) * kMurmurFactor;
}

uint64_t MurmurFinish(uint64_t hash) { return ShiftMix(ShiftMix(hash) * kMurmurFactor); }

struct ToHashBucket : KeepsShape {
  static constexpr bool kMakesOwnOutputs = true;
  uint64_t buckets;
  uint64_t (*hash)(std::string_view);  // Null for the keyed one.
  std::array<uint64_t, 2> key = {};

  static ToHashBucket Parse(NodeSpec& node) {
    const int64_t count = node.Int("num_buckets");
    Require(count >= 1, "num_buckets must be positive, but is ", count);
    const auto buckets = static_cast<uint64_t>(count);
    if (node.op() == "StringToHashBucketFast") return {{}, buckets, Fingerprint64};
    if (node.op() == "StringToHashBucket") return {{}, buckets, MurmurHash64};
    const std::vector<int64_t>& key = node.Ints("key");
    Require(key.size() == 2, "key must hold two numbers, but is ", key);
    return {{}, buckets, nullptr, {static_cast<uint64_t>(key[0]), static_cast<uint64_t>(key[1])}};
  }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    ASSIGN_OR_RETURN(out, context.Allocate(DType::kInt64, input.shape()));
    const auto* texts = input.data<std::string>();
    auto* ids = out.mutable_data<int64_t>();
    context.ParallelFor(input.size(), 15, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        ids[i] = static_cast<int64_t>((hash != nullptr ? hash(texts[i]) : SipHash(key, texts[i])) % buckets);
      }
    });
    return absl::OkStatus();
  }
};

struct Fingerprint {
  static absl::StatusOr<Shape> Infer(const Shape& data, const Shape& /*method*/) {
    RETURN_IF_ERROR(RequireRankAtLeast(data, 1, "data"));
    return Shape{DimOrUnknown(data, 0), sizeof(uint64_t)};
  }
  static Fingerprint Parse(NodeSpec& node) {
    node.Expect(0, kPlain | DType::kString);
    return {};
  }
  static absl::Status Run(Context& context, const Tensor& data, const Tensor& method, Tensor& out) {
    ASSIGN_OR_RETURN(const std::string_view name, ScalarString(method, "method"));
    if (name != "farmhash64") return Invalid("the only method is farmhash64, not ", Quoted(name));
    Tensor hashed = data;
    const bool is_text = data.dtype() == DType::kString;
    if (is_text) {
      ASSIGN_OR_RETURN(hashed, context.Allocate(DType::kUInt64, data.shape()));
      for (int64_t i = 0; i < data.size(); ++i) {
        hashed.mutable_data<uint64_t>()[i] = Fingerprint64(data.data<std::string>()[i]);
      }
    }
    const size_t row_bytes = SizeOfAxes(data.shape(), 1, data.rank()) * ElementSize(hashed.dtype());
    for (int64_t row = 0; row < data.dim(0); ++row) {
      std::string_view bytes(hashed.data<char>() + row * row_bytes, row_bytes);
      // The fingerprint of a row of one string is the string's own.
      const uint64_t print = is_text && row_bytes == sizeof print ? TakeWord(bytes) : Fingerprint64(bytes);
      std::memcpy(out.mutable_data<uint8_t>() + row * sizeof print, &print, sizeof print);
    }
    return absl::OkStatus();
  }
};

}  // namespace

uint64_t Fingerprint64(std::string_view bytes) {
  return NAMESPACE_FOR_HASH_FUNCTIONS::Fingerprint64(bytes.data(), bytes.size());
}

uint64_t JoinFingerprints(uint64_t first, uint64_t second) {
  return MurmurFinish(MurmurRound(first ^ kMurmurFactor, second));
}

uint64_t MurmurHash64(std::string_view bytes) {
  uint64_t hash = 0xDECAFCAFFE ^ (bytes.size() * kMurmurFactor);
  while (bytes.size() >= sizeof hash) hash = MurmurRound(hash, TakeWord(bytes));
  if (!bytes.empty()) hash = (hash ^ TakeWord(bytes)) * kMurmurFactor;
  return MurmurFinish(hash);
}

uint64_t SipHash(const std::array<uint64_t, 2>& key, std::string_view bytes) {
  uint64_t v0 = key[0] ^ 0x736F6D6570736575;
  uint64_t v1 = key[1] ^ 0x646F72616E646F6D;
  uint64_t v2 = key[0] ^ 0x6C7967656E657261;
  uint64_t v3 = key[1] ^ 0x7465646279746573;
  const auto mix = [&](int rounds) {
    for (int i = 0; i < rounds; ++i) {
      v0 += v1;
      v2 += v3;
      v1 = std::rotl(v1, 13) ^ v0;
      v3 = std::rotl(v3, 16) ^ v2;
      v0 = std::rotl(v0, 32) + v3;
      v2 += v1;
      v1 = std::rotl(v1, 17) ^ v2;
      v3 = std::rotl(v3, 21) ^ v0;
      v2 = std::rotl(v2, 32);
    }
  };
  const auto absorb = [&](uint64_t word) {
    v3 ^= word;
    mix(2);
    v0 ^= word;
  };
  const uint64_t length = bytes.size();
  while (bytes.size() >= sizeof length) absorb(TakeWord(bytes));
  absorb(TakeWord(bytes) | length << 56);
  v2 ^= 0xFF;
  mix(4);
  return v0 ^ v1 ^ v2 ^ v3;
}

void RegisterHashOps(OpRegistry& ops) {
  for (const char* name : {"StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong"}) {
    ops.Host<ToHashBucket>(name, {.elementwise = true});
  }
  ops.Host<Fingerprint>("Fingerprint");
}

}  // namespace runnel
