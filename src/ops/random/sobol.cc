// Sobol's quasi-random points, with the direction numbers of Joe and Kuo (2008), which Boost holds.
#include <array>
#include <bit>
#include <boost/random/detail/sobol_table.hpp>

#include "graph/define.h"
#include "ops/random/register.h"

namespace runnel {
namespace {

using SobolTable = boost::random::detail::qrng_tables::sobol;

// Fractions of 2^32, one for each bit of a point's number. The first few are given, and a polynomial's
// recurrence makes the others.
std::array<uint32_t, 32> DirectionsOf(int64_t axis) {
  std::array<uint32_t, 32> directions{};
  const uint32_t polynomial = axis == 0 ? 0 : SobolTable::polynomial(axis - 1);
  const int degree = axis == 0 ? 32 : static_cast<int>(std::bit_width(polynomial)) - 1;
  for (int bit = 0; bit < degree; ++bit)
    directions[bit] = (axis == 0 ? 1U : SobolTable::minit(axis - 1, bit)) << (31 - bit);
  for (int bit = degree; bit < 32; ++bit) {
    directions[bit] = directions[bit - degree] >> degree;
    for (int back = 1; back <= degree; ++back)
      directions[bit] ^= (polynomial >> (degree - back) & 1) * directions[bit - back];
  }
  return directions;
}

// The origin is left out.
struct SobolSample {
  static SobolSample Parse(NodeSpec& node) {
    Require(kFloating.contains(node.Type("dtype")), "dtype must be float32 or float64");
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Operand& axes, const Operand& count, const Shape& /*skip*/) {
    Shape shape;
    for (const Operand* size : {&count, &axes}) {
      ASSIGN_OR_RETURN(const int64_t given, size->value != nullptr ? ScalarInt(*size->value, "a size") : 1);
      if (given < 1) return Invalid("dim and num_results must be positive");
      shape.push_back(size->value != nullptr ? given : Shape::kUnknown);
    }
    if (shape[1] > SobolTable::max_dimension)
      return Exhausted("dim is above the limit of ", int{SobolTable::max_dimension});
    return shape;
  }
  static absl::Status Run(Context& context, const Tensor& /*axes*/, const Tensor& /*count*/,
                          const Tensor& skipped, Tensor& out) {
    ASSIGN_OR_RETURN(const int64_t skip, ScalarInt(skipped, "skip"));
    const int64_t count = out.dim(0), axes = out.dim(1);
    if (skip < 0 || skip + count >= INT32_MAX)
      return Invalid("skip must not be negative, and the points must be fewer than 2^31");
    return Dispatch<kFloating>(out.dtype(), [&]<class T>() {
      context.ParallelFor(axes, 500 + 3.0 * static_cast<double>(count), [&](int64_t begin, int64_t end) {
        for (int64_t axis = begin; axis < end; ++axis) {
          const std::array<uint32_t, 32> directions = DirectionsOf(axis);
          // The points come in the order of a Gray code, so each differs from the last by one direction.
          uint32_t point = 0;
          for (int bit = 0; bit < 32; ++bit) point ^= ((skip ^ skip >> 1) >> bit & 1) * directions[bit];
          for (int64_t i = 0; i < count; ++i) {
            point ^= directions[std::countr_one<uint64_t>(skip + i)];
            out.mutable_data<T>()[i * axes + axis] = static_cast<T>(point * 0x1p-32);
          }
        }
      });
    });
  }
};

}  // namespace

void RegisterSobolOps(OpRegistry& ops) { ops.Host<SobolSample>("SobolSample"); }

}  // namespace runnel
