// Writing StableHLO, in MLIR's generic text form, which does not change between versions.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtypes.h"
#include "core/status.h"
#include "devices/tpu/module.h"
#include "runnel/extend/function_ref.h"
#include "runnel/scalar.h"

namespace runnel::tpu {

// A TPU has no 64-bit floats: XLA makes do with pairs of float32, which have less range and precision.
inline constexpr DTypeSet kDeviceTypes =
    kIntegers | kHalves | DType::kFloat32 | DType::kBool | DType::kComplex64;

// Throws UNIMPLEMENTED, for something that has no exact StableHLO form.
template <class... Parts>
void Need(bool condition, const Parts&... reason) {
  if (!condition) Throw(Unimplemented(reason...));
}

using Ints = std::vector<int64_t>;

struct Value {
  std::string name;  // Empty for a list with no item yet, and for what only the host can hold.
  DType dtype = DType::kInvalid;
  Shape shape;
  const Tensor* constant = nullptr;
  int variable = -1;  // Of a handle: its place among the module's variables.

  int rank() const { return shape.rank(); }
  TensorType type() const { return {dtype, shape}; }
};
using Values = std::vector<Value>;

Ints Sequence(int64_t begin, int64_t end);
std::string List(std::span<const int64_t> values);   // "[1, 2]".
std::string Array(std::span<const int64_t> values);  // "array<i64: 1, 2>".
std::string Matrix(std::span<const int64_t> values, int64_t columns);
int64_t SizeOf(const Shape& shape, int begin, int end);

class Emitter {
 public:
  using Body = FunctionRef<Values(const Values& args)>;

  // `precision` is StableHLO's name for that of float32 products.
  Emitter(std::string precision, Context& context);

  Context& context() const { return context_; }

  // Parameters and constants are visible everywhere, wherever they are made.
  Value Parameter(const TensorType& type, std::vector<Module::Source> sources);
  Value Literal(const Tensor& tensor);
  Value Fill(Scalar number, const TensorType& type);
  Value Like(const Value& x, Scalar number) { return Fill(number, x.type()); }
  Value Iota(const TensorType& type, int axis);

  // An op without a dialect is StableHLO's.
  Values Multi(std::string_view op, const Values& operands, const std::vector<TensorType>& results,
               std::string_view attrs = "", const std::vector<std::string>& regions = {});
  Value Op(std::string_view op, const Values& operands, const TensorType& result, std::string_view attrs = "",
           const std::vector<std::string>& regions = {});
  // An op whose result has the type of its first operand.
  Value Map(std::string_view op, const Values& operands) { return Op(op, operands, operands[0].type()); }
  std::string Region(const std::vector<TensorType>& args, Body body);
  std::string Combiner(std::string_view op, DType dtype);

  Value Compare(std::string_view direction, const Value& a, const Value& b);
  Value Select(const Value& condition, const Value& a, const Value& b);
  Value Convert(const Value& x, DType dtype);
  Value Reshape(const Value& x, const Shape& shape);
  Value Broadcast(const Value& x, const Shape& shape);                 // As NumPy's.
  Value Spread(const Value& x, const Shape& shape, const Ints& axes);  // Axis i of x becomes axes[i].
  Value Transpose(const Value& x, const Ints& perm);
  Value Reverse(const Value& x, const Ints& axes);
  Value Slice(const Value& x, const Ints& begin, const Shape& size, const Ints& steps = {});
  Value Pad(const Value& x, const Value& scalar, const Ints& low, const Ints& high,
            const Ints& interior = {});
  // `op` is "add", "multiply", "maximum" or "minimum".
  Value Neutral(std::string_view op, DType dtype);
  Value Reduce(std::string_view op, const Value& x, const Ints& axes);
  // `pads` has two entries for each axis.
  Value ReduceWindow(std::string_view op, const Value& x, const Ints& sizes, const Ints& strides,
                     const Ints& pads);
  std::string Precision(const Value& a, const Value& b) const;

  // The handle of a variable of that type, or of one for each replica. Reads see the writes before them.
  // Those in a region last only until its end.
  Value VariableHandle(const std::vector<Tensor>& handles, const TensorType& type);
  TensorType HandleType(const Value& handle) const;
  Value Read(const Value& handle);
  void Write(const Value& handle, const Value& value);

  // XLA raises no errors, so the program carries the number of the first check that failed.
  void Check(const Value& holds, std::string message);
  Value failure;

  Module Finish(Values outputs) &&;

 private:
  std::string NewName() { return Cat("%v", names_++); }

  // Its value when the program starts.
  Value Initial(int variable);

  std::string precision_;
  Context& context_;
  Module module_;
  Values parameters_;
  std::map<const void*, int> variable_numbers_;  // By the object behind a handle.
  std::map<int, Value> written_;                 // By variable.
  std::string constants_;
  std::string code_;
  int names_ = 0;
};

}  // namespace runnel::tpu
