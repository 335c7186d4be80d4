// Tables of single TensorFlow ops with their inputs and TensorFlow's outputs.
#pragma once

#include <vector>

#include "support/graphs.h"

namespace runnel {

struct OpRow {
  const char* op;
  Attrs attrs;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

inline Tensor F32(Shape shape, const std::vector<float>& values) {
  return MakeTensor(std::move(shape), values);
}
inline Tensor F32(float value) { return Tensor::Scalar(value); }
inline Tensor I8(Shape shape, const std::vector<int8_t>& values) {
  return MakeTensor(std::move(shape), values);
}
inline Tensor U8(Shape shape, const std::vector<uint8_t>& values) {
  return MakeTensor(std::move(shape), values);
}
inline Tensor I32(Shape shape, const std::vector<int32_t>& values) {
  return MakeTensor(std::move(shape), values);
}
inline Tensor I64(Shape shape, const std::vector<int64_t>& values) {
  return MakeTensor(std::move(shape), values);
}

inline void ExpectRows(const std::vector<OpRow>& rows) {
  for (const OpRow& row : rows) {
    SCOPED_TRACE(row.op);
    const absl::StatusOr<std::vector<Tensor>> outputs = RunOp(row.op, row.inputs, row.attrs);
    EXPECT_EQ(outputs.status(), absl::OkStatus());
    if (!outputs.ok()) continue;
    ASSERT_EQ(outputs->size(), row.outputs.size());
    for (size_t i = 0; i < row.outputs.size(); ++i) {
      const Tensor& expected = row.outputs[i];
      EXPECT_THAT((*outputs)[i], TensorNear(expected, expected.dtype() == DType::kFloat32 ? 1e-6 : 0))
          << "output " << i;
    }
  }
}

}  // namespace runnel
