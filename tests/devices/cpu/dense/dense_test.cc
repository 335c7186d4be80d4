// Holds each dense kernel equal to the portable ones, on every instruction set that this processor has.
#include <hwy/targets.h>

#include <cmath>
#include <limits>
#include <random>
#include <string>

#include "core/status.h"
#include "devices/cpu/cpu_device.h"
#include "devices/cpu/dense/tile.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using Ints = std::vector<int64_t>;

// Gives a recipe its constants.
class Net {
 public:
  Net(Builder& builder, Values args) : builder_(builder), args_(std::move(args)) {}

  Value operator[](int arg) const { return args_[arg]; }
  Value Sizes(const Ints& sizes) const { return IntsConst(builder_, sizes); }
  Value Random(const Shape& shape, double bound = 1) {
    return builder_.Const(RandomTensor(DType::kFloat32, shape, ++seed_, -bound, bound));
  }
  // Scaled so that sums of products stay near 1.
  Value Weights(const Shape& shape) {
    return Random(shape, std::sqrt(3.0 * static_cast<double>(shape.back()) / shape.num_elements()));
  }
  Value Normalized(Value x) {
    const Shape channels = {x.shape().back()};
    const Value centred = x - Random(channels), scaled = centred * Random(channels);
    return scaled + Random(channels);
  }
  Value Layer(Value x, const Shape& filter, const Window& window) {
    return Normalized(Conv(x, Weights(filter), window));
  }
  Value Padded(Value x, const Ints& paddings) const {
    return Pad(x, builder_.Const(MakeTensor({x.rank(), 2}, paddings)), ScalarLike(x, 0));
  }

 private:
  Builder& builder_;
  Values args_;
  unsigned seed_ = 100;
};

Window Same(const Ints& strides, Ints dilations = {}) {
  dilations.resize(strides.size(), 1);
  return {strides, dilations, true, Ints(2 * strides.size())};
}

Window Explicit(const Ints& strides, Ints pads = {}) {
  pads.resize(2 * strides.size());
  return {strides, Ints(strides.size(), 1), false, pads};
}

Value Relu6(Value x) { return Minimum(Maximum(x, 0), 6); }
Value Swish(Value x) { return x * Sigmoid(x); }
Value Heads(Value x) { return Transpose(x, {0, 2, 1, 3}); }

struct Case {
  std::string label;  // Of the one cluster that must compute it all.
  std::vector<Shape> args;
  std::function<Value(Net&)> build;

  Recipe recipe() const {
    return [this](Builder& builder, const Values& values) {
      Net net(builder, values);
      return Values{build(net)};
    };
  }
  std::vector<Tensor> Tensors() const {
    std::vector<Tensor> tensors;
    for (const Shape& shape : args) tensors.push_back(RandomTensor(DType::kFloat32, shape, tensors.size()));
    return tensors;
  }
};

class Forbidden final : public Kernel {
  absl::Status Run(Context& /*context*/, std::span<Tensor> /*inputs*/,
                   std::span<Tensor> /*outputs*/) const override {
    return Internal("the fast path declined");
  }
};

struct Setting {
  int threads = 1;
  bool known_sizes = true;  // Otherwise only ranks, last sizes and sizes of 1 are known.
  bool may_decline = false;
};

absl::StatusOr<Tensor> RunCluster(const Case& test, std::vector<Tensor> args, const Setting& setting) {
  const std::shared_ptr<Session> session = MakeSession({.threads = setting.threads});
  Context context(session->environment());
  std::vector<TensorType> types;
  for (Shape shape : test.args) {
    for (int axis = 0; axis + 1 < shape.rank() && !setting.known_sizes; ++axis) {
      if (shape[axis] != 1 || setting.may_decline) shape[axis] = Shape::kUnknown;
    }
    types.push_back({DType::kFloat32, shape});
  }
  ASSIGN_OR_RETURN(const auto built, BuildGraph(context, types, test.recipe(), {}));
  Graph graph = *built;
  for (Node& node : graph.nodes) {
    const bool is_dense = node.op.traits().product || node.op == OpId::kPool;
    if (is_dense && !setting.may_decline) node.kernel = std::make_shared<Forbidden>();
  }
  graph = *Recognize(std::make_shared<Graph>(graph), [](OpId) { return true; }).value();
  const std::unique_ptr<Device> device = MakeCpuDevice();
  ASSIGN_OR_RETURN(const std::vector<Cluster> clusters, device->Claim(graph, context));
  const Cluster& cluster = clusters.at(0);
  if (cluster.label != test.label || cluster.outputs != graph.results) {
    return Internal("claimed ", cluster.label, " of\n", graph.ToString());
  }
  // Only the cluster holds the arguments now, so it may overwrite them.
  std::vector<Tensor> inputs;
  for (const Edge edge : cluster.inputs)
    inputs.push_back(graph.constant(edge) ? *graph.constant(edge) : args.at(edge.node));
  args.clear();
  Tensor output;
  RETURN_IF_ERROR(cluster.kernel->Run(context, inputs, {&output, 1}));
  return output;
}

class DenseTest : public testing::Test {
 protected:
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static void Check(const Case& test) {
    SCOPED_TRACE(Cat(test.label, " of ", test.args[0], " and ", test.args.back()));
    const auto expected = RunRecipe(test.recipe(), test.Tensors(), {.optimize = false});
    ASSERT_TRUE(expected.ok()) << expected.status();
    hwy::SetSupportedTargetsForTest(0);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      for (const Setting setting : {Setting{1, true}, Setting{3, false}}) {
        const absl::StatusOr<Tensor> got = RunCluster(test, test.Tensors(), setting);
        ASSERT_TRUE(got.ok()) << got.status();
        ASSERT_THAT(*got, TensorNear(expected->front(), 5e-5))
            << hwy::TargetName(target) << " on " << setting.threads << " threads";
      }
    }
  }
  static void CheckAll(const std::vector<Case>& tests) {
    for (const Case& test : tests) Check(test);
  }
};

TEST_F(DenseTest, EveryTileAndRaggedEdge) {
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 8, 13}) {
    for (const int64_t columns : {2, 7, 11, 16, 21, 47, 64, 81}) {
      Check({"matmul+bias+residual+clamp", {{rows, 5}, {rows, columns}}, [=](Net& n) {
               const Value product = MatMul(n[0], n.Weights({5, columns}));
               return Relu6(product + n.Random({columns}) + n[1]);
             }});
    }
  }
}

TEST_F(DenseTest, Products) {
  CheckAll({
      {"matmul+scale+bias+residual+relu",
       {{37, 2101}, {37, 70}},
       [](Net& n) {
         return Maximum(n.Normalized(MatMul(n[0], n.Weights({2101, 70}))) + n[1], 0);
       }},
      {"matmul",
       {{3, 211, 40}},
       [](Net& n) {
         return MatMul(n[0], n.Weights({40, 96}));
       }},
      {"matmul",
       {{1, 300}},
       [](Net& n) {
         return MatMul(n[0], n.Weights({300, 1001}));
       }},
      {"matmul+scale",
       {{2, 3, 8}},
       [](Net& n) {
         return MatMul(n[0], n.Random({1, 20, 8}), false, true) * 2;
       }},
      {"matmul+scale",
       {{9, 37}},
       [](Net& n) {
         return MatMul(n[0], n.Random({70, 37}), false, true) / 8;
       }},
      {"matmul+scale",
       {{6, 9}},
       [](Net& n) {
         const Value heads = Reshape(MatMul(n[0], n.Weights({9, 12})), {-1, 2, 3, 4});
         return (heads + n.Random({3, 4})) * 0.5;
       }},
      {"matmul+bias", {{70, 33}, {33, 200}, {200}}, [](Net& n) { return MatMul(n[0], n[1]) + n[2]; }},
      {"matmul", {{2, 33}, {33, 192}}, [](Net& n) { return MatMul(n[0], n[1]); }},
      {"matmul", {{33, 150}, {67, 33}}, [](Net& n) { return MatMul(n[0], n[1], true, true); }},
      {"matmul", {{5, 300, 21}, {21, 50}}, [](Net& n) { return MatMul(n[0], n[1]); }},
      {"matmul", {{4, 1, 9, 7}, {3, 7, 19}}, [](Net& n) { return MatMul(n[0], n[1]); }},
      {"matmul", {{900, 3, 2}, {900, 2, 1}}, [](Net& n) { return MatMul(n[0], n[1]); }},
      {"matmul", {{2, 9, 3, 17}, {2, 17, 3, 32}}, [](Net& n) { return MatMul(Heads(n[0]), Heads(n[1])); }},
  });
}

TEST_F(DenseTest, FlatTilesAndThePanelsLeftOver) {
  for (const int64_t rows : {1, 2}) {
    for (const int64_t columns : {64, 127, 128, 208, 2001}) {
      CheckAll({{"matmul+bias+residual+tanh",
                 {{rows, 300}, {rows, columns}},
                 [=](Net& n) {
                   return Tanh(MatMul(n[0], n.Weights({300, columns})) + n.Random({columns}) + n[1]);
                 }},
                {"matmul", {{rows, 19}, {19, columns}}, [](Net& n) { return MatMul(n[0], n[1]); }}});
    }
  }
}

TEST_F(DenseTest, ProductsWithVectors) {
  CheckAll({
      {"matmul+bias+sigmoid",
       {{3, 701, 100}},
       [](Net& n) {
         return Sigmoid(MatMul(n[0], n.Weights({100, 1})) + 1);
       }},
      {"matmul+bias+residual+relu",
       {{2, 2, 77}, {1501}, {2, 2, 1501}},
       [](Net& n) {
         return Maximum(MatMul(n[0], n.Random({2, 1501, 77}), false, true) + n[1] + n[2], 0);
       }},
      {"matmul+tanh",
       {{3, 19, 40}, {3, 2, 40}},
       [](Net& n) { return Tanh(MatMul(n[0], n[1], false, true)); }},
      {"attention",
       {{3, 1, 64}, {3, 27, 64}, {3, 27, 64}},
       [](Net& n) { return MatMul(Softmax(MatMul(n[0], n[1], false, true)), n[2]); }},
  });
}

TEST_F(DenseTest, Curves) {
  const std::pair<const char*, Value (*)(Value)> curves[] = {
      {"gelu", [](Value x) { return 0.5 * x * (1 + Erf(x / std::sqrt(2.0))); }},
      {"gelu", [](Value x) { return 0.5 * x * Erfc(-x * std::sqrt(0.5)); }},
      {"gelu",
       [](Value x) { return x * (0.5 * (1 + Tanh(0.79788 * (x + 0.044715 * Pow(x, ScalarLike(x, 3)))))); }},
      {"gelu", [](Value x) { return 0.5 * x * (1 + Tanh(x * 0.79788 * (1 + 0.044715 * x * x))); }},
      {"swish", Swish},
      {"swish", [](Value x) { return x * Sigmoid(1.702 * x); }},
      {"hard_swish", [](Value x) { return x * Relu6(x + 3) / 6; }},
      {"tanh", Tanh},
      {"sigmoid", Sigmoid},
      {"leaky_relu", [](Value x) { return Select(Greater(x, ScalarLike(x, 0)), x, x * 0.2); }},
      {"leaky_relu", [](Value x) { return Maximum(0.1 * x, x); }},
  };
  for (const auto& curve : curves) {
    Check({Cat("matmul+", curve.first), {{9, 8}}, [&](Net& n) {
             return curve.second(MatMul(n[0], n.Random({8, 75}, 4)));
           }});
  }
}

TEST_F(DenseTest, Convolutions) {
  const std::string label = "conv+scale+bias";
  CheckAll({
      {label,
       {{2, 50, 5}},
       [](Net& n) {
         return n.Layer(n[0], {4, 5, 19}, Same({3}));
       }},
      {label,
       {{2, 9, 11, 20}},
       [](Net& n) {
         return n.Layer(n[0], {1, 1, 20, 70}, Same({2, 2}));
       }},
      {label,
       {{1, 21, 18, 7}},
       [](Net& n) {
         return n.Layer(n[0], {3, 2, 7, 33}, Same({1, 1}, {2, 3}));
       }},
      {label,
       {{1, 8, 8, 130}},
       [](Net& n) {
         return n.Layer(n[0], {3, 3, 130, 9}, Same({2, 1}));
       }},
      {label,
       {{2, 17, 16, 12}},
       [](Net& n) {
         return n.Layer(n[0], {3, 3, 4, 51}, Same({1, 1}));
       }},
      {label,
       {{2, 5, 6, 7, 3}},
       [](Net& n) {
         return n.Layer(n[0], {2, 3, 3, 3, 18}, Same({1, 2, 1}));
       }},
      {label,
       {{1, 4, 4, 4, 3}},
       [](Net& n) {
         return n.Layer(n[0], {2, 2, 2, 1, 3}, Same({1, 1, 1}));
       }},
      {label + "+relu",
       {{1, 30, 31, 3}},
       [](Net& n) {
         const Value padded = n.Padded(n[0], {0, 0, 3, 2, 0, 4, 0, 0});
         return Maximum(n.Layer(padded, {7, 7, 3, 64}, Explicit({2, 2}, {1, 0, 2, 0})), 0);
       }},
      {"conv+bias",
       {{2, 1, 20, 4}},
       [](Net& n) {
         return Squeeze(Conv(n[0], n.Weights({1, 3, 4, 6}), Explicit({1, 1})), {1}) + n.Random({6});
       }},
      {"conv",
       {{2, 7, 6, 1}, {2, 2, 1, 5}},
       [](Net& n) {
         return Conv(n[0], n[1], Same({1, 1}));
       }},
  });
}

TEST_F(DenseTest, Winograd) {
  for (const Shape& image : {Shape{1, 7, 7, 40}, {3, 23, 18, 17}, {1, 14, 13, 64}}) {
    const int64_t outputs = 83;
    const Shape filter = {3, 3, image.back(), outputs};
    Check({"conv+scale+bias+residual+relu", {image, {image[0], image[1], image[2], outputs}}, [&](Net& n) {
             return Maximum(n.Layer(n[0], filter, Same({1, 1})) + n[1], 0);
           }});
    Check({"conv+swish", {image}, [&](Net& n) {
             return Swish(Conv(n[0], n.Weights(filter), Explicit({1, 1})));
           }});
  }
}

TEST_F(DenseTest, Depthwise) {
  const std::string label = "depthwise+scale+bias";
  for (const int64_t width : {2, 5, 7, 9, 19}) {
    for (const Ints& form : {Ints{3, 1}, {3, 2}, {5, 1}, {5, 2}}) {
      Check({label, {{2, 6, width, 21}}, [&](Net& n) {
               return n.Layer(n[0], {form[0], form[0], 1, 21}, Same({form[1], form[1]}));
             }});
    }
  }
  CheckAll({
      {label,
       {{1, 40, 41, 32}},
       [](Net& n) {
         return n.Layer(n[0], {3, 3, 1, 32}, Same({1, 1}, {2, 3}));
       }},
      {label,
       {{1, 30, 60, 5}},
       [](Net& n) {
         return n.Layer(n[0], {2, 4, 1, 15}, Explicit({3, 1}, {4, 5}));
       }},
      {label + "+swish",
       {{1, 14, 14, 400}},
       [](Net& n) {
         return Swish(n.Layer(n[0], {3, 3, 1, 400}, Same({1, 1})));
       }},
      {label,
       {{3, 33, 6}},
       [](Net& n) {
         return n.Layer(n[0], {5, 1, 6}, Same({1}));
       }},
  });
}

TEST_F(DenseTest, ExpandDepthwiseAndProject) {
  const std::string expand = "conv+scale+bias+clamp+", depthwise = "depthwise+scale+bias+clamp";
  const std::string project = "+conv+scale+bias";
  for (const Shape& image : {Shape{1, 7, 7, 24}, {2, 37, 29, 24}, {1, 3, 300, 24}}) {
    const auto wide = [](Net& n) { return Relu6(n.Layer(n[0], {1, 1, 24, 150}, Same({1, 1}))); };
    const auto narrow = [](Net& n, Value x) { return n.Layer(Relu6(x), {1, 1, 150, 24}, Same({1, 1})); };
    Check({expand + depthwise + project + "+residual", {image}, [&](Net& n) {
             return n[0] + narrow(n, n.Layer(wide(n), {3, 3, 1, 150}, Same({1, 1})));
           }});
    Check({expand + depthwise + project, {image}, [&](Net& n) {
             const Value padded = n.Padded(wide(n), {0, 0, 0, 1, 0, 1, 0, 0});
             return narrow(n, n.Layer(padded, {3, 3, 1, 150}, Explicit({2, 2})));
           }});
  }
  Check({expand + depthwise, {{1, 45, 50, 3}}, [](Net& n) {
           const Value stem = Relu6(n.Layer(n[0], {3, 3, 3, 32}, Same({2, 2})));
           return Relu6(n.Layer(stem, {5, 5, 1, 32}, Same({1, 1})));
         }});
}

TEST_F(DenseTest, Pooling) {
  for (const PoolKind kind : {PoolKind::kMax, PoolKind::kAverage}) {
    const std::string label = kind == PoolKind::kMax ? "max_pool" : "average_pool";
    CheckAll({
        {label,
         {{2, 21, 20, 85}},
         [&](Net& n) {
           return Pool(kind, n[0], {3, 2}, Same({2, 1}));
         }},
        {label,
         {{2, 5, 6, 7, 3}},
         [&](Net& n) {
           return Pool(kind, n[0], {2, 3, 2}, Same({2, 2, 3}));
         }},
        {label,
         {{3, 17, 1}},
         [&](Net& n) {
           return Pool(kind, n[0], {4}, Explicit({3}, {3, 1}));
         }},
        {label,
         {{1, 8, 9, 16}},
         [&](Net& n) {
           return Pool(kind, n.Padded(n[0], {0, 0, 1, 5, 4, 1, 0, 0}), {3, 3}, Explicit({2, 2}));
         }},
    });
  }
}

TEST_F(DenseTest, ConvolutionGradients) {
  struct Form {
    Ints image, filter;
    Shape dy;
    Window window;
  };
  const Form forms[] = {
      {{2, 9, 8, 5}, {3, 3, 5, 20}, {2, 9, 8, 20}, Same({1, 1})},
      {{3, 7, 6, 1}, {3, 3, 1, 32}, {3, 7, 6, 32}, Same({1, 1})},
      {{2, 21, 20, 70}, {3, 4, 70, 9}, {2, 11, 10, 9}, Same({2, 2})},
      {{1, 12, 11, 3}, {2, 1, 3, 4}, {1, 4, 6, 4}, Explicit({3, 2})},
      {{1, 13, 2, 3}, {3, 3, 3, 4}, {1, 7, 1, 4}, Same({2, 3}, {2, 2})},
      {{3, 10, 6}, {5, 6, 17}, {3, 6, 17}, Explicit({2}, {4, 1})},
      {{1, 4, 5, 6, 2}, {2, 2, 3, 2, 3}, {1, 2, 5, 3, 3}, Same({2, 1, 2})},
  };
  for (const Form& form : forms) {
    Check({"transposed_conv+scale+bias+relu", {form.dy}, [&](Net& n) {
             const Value filter = n.Weights(Shape(form.filter));
             return Maximum(n.Normalized(ConvInputGrad(n.Sizes(form.image), filter, n[0], form.window)), 0);
           }});
    Check({"conv_filter_grad", {Shape(form.image), form.dy}, [&](Net& n) {
             return ConvFilterGrad(n[0], n.Sizes(form.filter), n[1], form.window);
           }});
  }
}

TEST_F(DenseTest, Attention) {
  const Shape queries = {2, 53, 3, 20}, keys = {2, 37, 3, 20};
  const auto scores = [](Net& n) { return MatMul(Heads(n[0]), Heads(n[1]), false, true); };
  const auto attend = [](Net& n, Value weights) { return Heads(MatMul(weights, Heads(n[2]))); };
  CheckAll({
      {"attention", {queries, keys, keys}, [&](Net& n) { return attend(n, Softmax(scores(n))); }},
      {"attention",
       {queries, keys, keys, {2, 1, 1, 37}},
       [&](Net& n) { return attend(n, Softmax(n[3] + scores(n) / 3)); }},
      {"attention",
       {queries, keys, keys, {53, 37}, {3, 53, 1}},
       [&](Net& n) { return attend(n, Softmax(scores(n) * n[3] - n[4]) * n[3]); }},
      {"attention",
       {queries, keys, keys},
       [&](Net& n) {
         const Value mask = Less(n.Random({53, 37}), ScalarLike(n[0], 0.3)), low = ScalarLike(n[0], -1e9);
         return attend(n, Select(mask, low * 0, Softmax(Select(Not(mask), scores(n), low))));
       }},
      {"attention",
       {{4, 2, 16}, {1, 9, 16}, {4, 9, 32}},
       [](Net& n) {
         return MatMul(Softmax(Transpose(MatMul(n[1], n[0], false, true), {0, 2, 1})), n[2]);
       }},
  });
}

TEST_F(DenseTest, ShapesOfInnerValuesLeaveFusionsWhole) {
  const Recipe recipe = [](Builder& builder, const Values& args) {
    Net n(builder, args);
    const Value flat = MatMul(n[0], n.Weights({6, 8}));
    const Value sizes =
        Stack({DimOf(flat, 0), IntScalar(builder, -1), IntScalar(builder, 2), IntScalar(builder, 4)});
    const Value biased = Reshape(flat, sizes) + n.Random({2, 4}), gate = Sigmoid(biased), x = biased * gate;
    const Value queries = Heads(x), weights = Softmax(MatMul(queries, Heads(n[1]), false, true) + n[2]);
    return Values{MatMul(weights, Heads(n[3])), ShapeOf(gate), ShapeOf(queries),
                  ShapeOf(weights, DType::kInt32)};
  };
  std::vector<Tensor> args;
  std::vector<TensorType> types;
  for (const Shape& shape : {Shape{3, 5, 6}, {3, 7, 2, 4}, {5, 7}, {3, 7, 2, 9}}) {
    args.push_back(RandomTensor(DType::kFloat32, shape, args.size()));
    types.push_back({DType::kFloat32, Shape::OfRank(shape.rank())});
  }
  const std::shared_ptr<Session> session = MakeSession();
  Context context(session->environment());
  const std::shared_ptr<const Graph> graph = BuildGraph(context, types, recipe, {}).value();
  EXPECT_THAT(session->Place(graph, context).value()->ToString(),
              testing::AllOf(testing::HasSubstr("matmul+bias+swish"), testing::HasSubstr("attention")));

  const std::vector<Tensor> expected = RunRecipe(recipe, args, {.optimize = false}).value();
  std::vector<Tensor> got(expected.size());
  ASSERT_TRUE(context.Compile(*graph).value()->Run(context, args, got).ok());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_THAT(got[i], TensorNear(expected[i], 1e-5));
}

// Layers of seeded, arbitrary forms, each a candidate to fuse with the one before.
Value ArbitraryLayers(Net& n, const Shape& image, unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&](const Ints& choices) { return choices[random() % choices.size()]; };
  Value x = EnsureShape(n[0], image);
  for (int layer = 0; layer < 4; ++layer) {
    if (pick({0, 0, 1}))
      x = n.Padded(x, {0, 0, pick({0, 1, 3}), pick({0, 2}), pick({0, 1}), pick({0, 4}), 0, 0});
    const Value input = x;
    const int64_t channels = x.shape().back(), height = pick({1, 1, 2, 3, 3, 3, 5}),
                  width = pick({height, height, 3});
    Window window = Same({pick({1, 1, 1, 2, 3}), pick({1, 1, 1, 2})});
    if (pick({0, 1}) && x.shape()[1] >= height && x.shape()[2] >= width) {
      window = Explicit(window.strides, {height / 2, 0, 0, width - 1});
    }
    const int64_t kind = pick({0, 1, 1, 2, 2, 2, 3, 3});
    if (kind > 0 && window.same) window.dilations = {pick({1, 1, 1, 2}), pick({1, 1, 1, 3})};
    if (kind == 0) x = Pool(pick({0, 1}) ? PoolKind::kMax : PoolKind::kAverage, x, {height, width}, window);
    if (kind == 1) x = n.Layer(x, {height, width, channels, pick({1, 5, 16, 40, channels})}, window);
    if (kind == 2) x = n.Layer(x, {height, width, 1, channels * pick({1, 1, 2})}, window);
    if (kind == 3) x = n.Layer(x, {1, 1, channels, pick({3, 24, 130, channels})}, Same({1, 1}));
    if (pick({0, 1}) && x.shape() == input.shape()) x = x + input;
    const int64_t activation = pick({0, 1, 2});
    if (activation > 0) x = activation == 1 ? Relu6(x) : Swish(x);
  }
  return x;
}

TEST_F(DenseTest, ArbitraryNetworks) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const Shape image = {1 + seed % 2, 1 + seed * 7 % 31, 1 + seed * 5 % 29, 1 + seed % 19};
    const Case test = {"", {image}, [&](Net& n) { return ArbitraryLayers(n, image, seed); }};
    const Tensor expected = RunRecipe(test.recipe(), test.Tensors(), {.optimize = false}).value()[0];
    const int threads = 1 + static_cast<int>(seed % 3);
    ASSERT_THAT(RunRecipe(test.recipe(), test.Tensors(), {.threads = threads}).value()[0],
                TensorNear(expected, 5e-5))
        << "seed " << seed;
  }
}

TEST_F(DenseTest, PlansSharePackedWeights) {
  const Tensor weights = RandomTensor(DType::kFloat32, {64, 128}, 1);
  const Recipe recipe = [&](Builder& builder, const Values& args) {
    return Values{MatMul(args[0], builder.Const(weights))};
  };
  const std::shared_ptr<Session> session = MakeSession();
  Context context(session->environment());
  std::vector<std::shared_ptr<const Kernel>> plans;
  for (const int64_t rows : {2, 3}) {
    const TensorType type = {DType::kFloat32, {rows, 64}};
    plans.push_back(context.Compile(*BuildGraph(context, {&type, 1}, recipe, {}).value()).value());
    Tensor input = RandomTensor(DType::kFloat32, type.shape, 2), output;
    ASSERT_TRUE(plans.back()->Run(context, {&input, 1}, {&output, 1}).ok());
  }
  EXPECT_EQ(session->environment().allocator().used() / weights.bytes().size(), 1);
  plans.clear();
  EXPECT_EQ(session->environment().allocator().used(), 0);
}

TEST_F(DenseTest, ClampsKeepNan) {
  const Case test = {"matmul+clamp", {{1, 1}}, [](Net& n) { return Relu6(MatMul(n[0], n.Weights({1, 2}))); }};
  const float nan = std::numeric_limits<float>::quiet_NaN();
  EXPECT_THAT(*RunCluster(test, {MakeTensor<float>({1, 1}, {nan})}, {}),
              TensorEq(MakeTensor<float>({1, 2}, {nan, nan})));
}

TEST_F(DenseTest, OtherShapesGetThePortableResultsAndErrors) {
  const auto residual = [](Net& n) { return MatMul(n[0], n.Weights({3, 4})) + n[1]; };
  const auto conv = [](Net& n) { return Conv(n[0], n.Weights({3, 3, 2, 4}), Explicit({1, 1})); };
  const Case tests[] = {
      {"matmul+residual", {{5, 3}, {1, 4}}, residual},
      {"matmul+residual", {{1, 3}, {5, 4}}, residual},
      {"matmul+residual", {{0, 3}, {0, 4}}, residual},
      {"matmul+residual", {{5, 3}, {2, 4}}, residual},
      {"conv", {{1, 2, 5, 2}}, conv},
      {"conv", {{1, 1, 5, 2}}, conv},
  };
  for (const Case& test : tests) {
    const auto expected = RunRecipe(test.recipe(), test.Tensors(), {.optimize = false});
    const auto got = RunCluster(test, test.Tensors(), {.known_sizes = false, .may_decline = true});
    ASSERT_EQ(got.status().code(), expected.status().code()) << got.status();
    if (got.ok()) {
      EXPECT_THAT(*got, TensorNear(expected->front(), 1e-6));
    }
  }
}

// Rounded factors have exact products, so the portable kernels on rounded operands are a tight oracle.
TEST_F(DenseTest, BFloat16RoundsTheFactorsAndNothingElse) {
  const bool has_pairs = cpu::dense::PairTiles() != nullptr;
  const auto check = [&](const Shape& shape, const Shape& weights,
                         const std::function<Value(Value, Value)>& product) {
    const auto run = [&](bool round, const SessionOptions& options) {
      const Recipe recipe = [&](Builder& builder, const Values& args) {
        const auto rounded = [&](Value x) {
          return round ? Cast(Cast(x, DType::kBFloat16), DType::kFloat32) : x;
        };
        Net net(builder, args);
        const Value y = product(rounded(net[0]), rounded(net.Weights(weights)));
        return Values{Maximum(y + net.Random({weights.back()}), 0)};
      };
      return RunRecipe(recipe, {RandomTensor(DType::kFloat32, shape, 1)}, options).value()[0];
    };
    EXPECT_THAT(run(false, {.precision = Precision::kBFloat16}),
                TensorNear(run(has_pairs, {.optimize = false}), 5e-5))
        << shape.ToString();
  };
  for (const int64_t rows : {1, 7, 130})
    check({rows, 1090}, {1090, 75}, [](Value x, Value w) { return MatMul(x, w); });
  check({2, 9, 11, 34}, {1, 1, 34, 70}, [](Value x, Value w) { return Conv(x, w, Same({1, 1})); });
  check({1, 9, 11, 48}, {3, 3, 48, 20}, [](Value x, Value w) { return Conv(x, w, Same({2, 2})); });
  check({1, 9, 11, 32}, {3, 2, 32, 64}, [](Value x, Value w) { return Conv(x, w, Same({1, 1}, {2, 3})); });
}

}  // namespace
}  // namespace runnel
