// Graphs as text, and a device whose PJRT library is the one of faulty_pjrt.h.
#pragma once

#include <gmock/gmock.h>

#include "core/status.h"
#include "devices/tpu/pjrt_api.h"
#include "faulty_pjrt.h"
#include "runnel/extend/plugin.h"

namespace runnel::device_test {

using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

MATCHER_P2(FailsWith, code, text, "") {
  *result_listener << arg.status();
  return arg.status().code() == code && ToStd(arg.status().message()).find(text) != std::string_view::npos;
}

inline std::string AttrText(std::string_view key, std::string_view value) {
  return Cat("attr { key: '", key, "' value { ", value, " } } ");
}

inline const std::string kFloat = AttrText("T", "type: DT_FLOAT");

inline std::string Op(std::string_view name, std::string_view op, const Names& inputs = {},
                      std::string_view attrs = "") {
  std::string text = Cat("node { name: '", name, "' op: '", op, "' ", attrs);
  for (const std::string& input : inputs) text += Cat(" input: '", input, "'");
  return text + " }\n";
}

inline std::string Feed(std::string_view name, std::string_view dtype = "DT_FLOAT") {
  return Op(name, "Placeholder", {}, AttrText("dtype", Cat("type: ", dtype)));
}

inline std::string Const(std::string_view name, std::string_view dtype, const Shape& shape,
                         std::string_view values) {
  std::string dims;
  for (const int64_t size : shape) dims += Cat("dim { size: ", size, " } ");
  return Op(
      name, "Const", {},
      AttrText("dtype", Cat("type: ", dtype)) +
          AttrText("value", Cat("tensor { dtype: ", dtype, " tensor_shape { ", dims, "} ", values, " }")));
}

inline const std::string kSystem = Op("configure", "ConfigureDistributedTPU") +
                                   Op("ids", "ConfigureAndInitializeGlobalTPU") +
                                   Op("shutdown", "ShutdownTPUSystem") + Op("stop", "ShutdownDistributedTPU");
// y = x * w, with weights too many to be in the program's text.
inline const std::string kScale = [] {
  std::string twos = "tensor_content: ";
  for (int i = 0; i < 100; ++i) twos += R"("\0\0\0@")";
  return Feed("x") + Const("w", "DT_FLOAT", {100}, twos) + Op("y", "Mul", {"x", "w"}, kFloat);
}();
inline const std::string kDType = AttrText("dtype", "type: DT_FLOAT");
inline const std::string kVariable = Op("v", "VarHandleOp", {}, kDType + AttrText("shape", "shape {}")) +
                                     Feed("new") + Op("assign", "AssignVariableOp", {"v", "new"}, kDType) +
                                     Op("read", "ReadVariableOp", {"v"}, kDType);

inline Model Parse(const std::string& graph, SessionOptions session = {.device = "tpu"}) {
  return Model::Parse(graph, {.session = std::move(session)}).value();
}

inline absl::StatusOr<NamedTensors> Step(const Model& model, const Names& fetches,
                                         const NamedTensors& feeds = {}, const Names& targets = {}) {
  ASSIGN_OR_RETURN(const Plan plan, model.Compile({.fetches = fetches, .targets = targets}));
  return plan.Run(feeds);
}

template <class T = float>
std::vector<T> Fetch(const Model& model, const std::string& name, const NamedTensors& feeds = {}) {
  return Step(model, {name}, feeds).value().ToVector<T>(name).value();
}

class Tpu : public testing::Test {
 protected:
  void SetUp() override {
    setenv("RUNNEL_PJRT_LIBRARY", FAULTY_PJRT, 1);
    unsetenv("RUNNEL_TPU_CACHE");
    Probe().failing_slot = -1;
    Probe().refused_text = Probe().platform_version = "";
    Probe().outlived_client = 0;
    Probe().ResetCounts();
  }
  void TearDown() override {
    EXPECT_EQ(Probe().outlived_client, 0);
    EXPECT_EQ(Probe().live_objects, 0);
  }

  const NamedTensors three_ = {{"x", Tensor::Scalar(3.0f)}};
};

// Feeds {1, 2} and {3, 4} to two replicas as "in", and gives "result" of each.
inline absl::StatusOr<std::vector<Floats>> Replicate(const std::string& body) {
  const Model model = Parse(
      Feed("a") + Feed("b") + Op("in", "TPUReplicatedInput", {"a", "b"}, kFloat + AttrText("N", "i: 2")) +
      body + Op("out", "TPUReplicatedOutput", {"result"}, kFloat + AttrText("num_replicas", "i: 2")));
  ASSIGN_OR_RETURN(const NamedTensors outputs,
                   Step(model, {"out:0", "out:1"},
                        {{"a", Tensor::Vector(Floats{1, 2})}, {"b", Tensor::Vector(Floats{3, 4})}}));
  return std::vector{outputs.ToVector<float>("out:0").value(), outputs.ToVector<float>("out:1").value()};
}

inline std::string Collective(std::string_view op, const Shape& shape, std::string_view members,
                              const std::string& attrs = "") {
  return Const("members", "DT_INT32", shape, Cat("int_val: ", members)) +
         Op("result", op, {"in", "members"}, kFloat + attrs);
}

}  // namespace runnel::device_test
