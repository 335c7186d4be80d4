#include "formats/float8.h"

#include <algorithm>
#include <cmath>

#include "core/status.h"
#include "runnel/proto/tensor.pb.h"

namespace runnel {

absl::StatusOr<Tensor> Float8::Widen(std::string_view bytes, Tensor zeros) const {
  if (std::ssize(bytes) > zeros.size())
    return Invalid(bytes.size(), " values do not fit shape ", zeros.shape());
  for (int64_t i = 0; i < zeros.size() && !bytes.empty(); ++i) {
    const auto byte = static_cast<uint8_t>(bytes[std::min(i, std::ssize(bytes) - 1)]);
    const int exponent = (byte & 0x7F) >> mantissa_bits, mantissa = byte % (1 << mantissa_bits);
    double size = std::ldexp(mantissa + (exponent > 0 ? 1 << mantissa_bits : 0),
                             least_exponent + std::max(exponent - 1, 0) - mantissa_bits);
    if (size > largest) size = has_infinity && mantissa == 0 ? INFINITY : NAN;
    zeros.mutable_data<Float16>()[i] = Float16(static_cast<float>(byte >= 0x80 ? -size : size));
  }
  return zeros;
}

const Float8* FindFloat8(int64_t number) {
  static constexpr Float8 kE5M2 = {2, -14, 57344, true}, kE4M3 = {3, -6, 448, false};
  return number == proto::DT_FLOAT8_E5M2 ? &kE5M2 : number == proto::DT_FLOAT8_E4M3FN ? &kE4M3 : nullptr;
}

}  // namespace runnel
