#include "runnel/scalar.h"

#include <cmath>

#include "support/graphs.h"

namespace runnel {
namespace {

using absl::StatusCode;

TEST(Scalar, ConvertsWithARangeCheck) {
  EXPECT_EQ(*Scalar(INT64_MAX).ToTensor(DType::kInt64)->data<int64_t>(), INT64_MAX);
  EXPECT_EQ(*Scalar(1e19).ToTensor(DType::kUInt64)->data<uint64_t>(), 10'000'000'000'000'000'000U);
  EXPECT_EQ(*Scalar(-128.0).ToTensor(DType::kInt8)->data<int8_t>(), -128);
  EXPECT_TRUE(*Scalar(true).ToTensor(DType::kBool)->data<bool>());
  EXPECT_EQ(Scalar(-0.0).ToTensor(DType::kBFloat16)->data<BFloat16>()->bits, 0x8000);
  EXPECT_EQ(Scalar(INFINITY).ToTensor(DType::kFloat16)->data<Float16>()->bits, 0x7c00);
  EXPECT_EQ(*Scalar(2).ToTensor(DType::kComplex128)->data<std::complex<double>>(), 2.0);
  const std::pair<Scalar, DType> unfit[] = {
      {128, DType::kInt8},  {-1, DType::kUInt64}, {0.5, DType::kInt32},    {0x1p63, DType::kInt64},
      {NAN, DType::kInt32}, {2, DType::kBool},    {1e39, DType::kFloat32}, {70000, DType::kFloat16}};
  for (const auto& [number, dtype] : unfit)
    EXPECT_THAT(number.ToTensor(dtype).status(), IsError(StatusCode::kOutOfRange, "cannot hold"));
  EXPECT_THAT(Scalar(1).ToTensor(DType::kString).status(), IsError(StatusCode::kInvalidArgument, "string"));
}

}  // namespace
}  // namespace runnel
