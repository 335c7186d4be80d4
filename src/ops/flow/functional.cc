// Calls, branches and loops whose bodies are functions.
#include "graph/define.h"
#include "ops/flow/flow.h"

namespace runnel {
namespace {

// TensorFlow's truth: a scalar is true unless it is zero or empty, and any other tensor unless it has no
// elements.
struct ToBool {
  static ToBool Parse(NodeSpec& node) {
    node.Output(DType::kBool);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*x*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, const Tensor& x, Tensor& out) {
    bool& truth = *out.mutable_data<bool>();
    truth = x.size() > 0;
    if (x.rank() > 0) return absl::OkStatus();
    return Dispatch<kReal | DType::kBool | DType::kString>(x.dtype(),
                                                           [&]<class T>() { truth = *x.data<T>() != T(); });
  }
};

}  // namespace

void RegisterFunctionalOps(OpRegistry& ops) { ops.Host<ToBool>("ToBool"); }

}  // namespace runnel
