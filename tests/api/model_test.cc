// The public API, on small models written as text.
#include <thread>

#include "formats/checkpoint.h"
#include "runnel/runnel.h"
#include "support/graphs.h"
#include "support/scratch.h"

namespace runnel {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::Field;

std::string NodeText(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                     const std::string& attrs = "") {
  std::string text = Cat("node { name: '", name, "' op: '", op, "' ");
  for (const std::string& input : inputs) text += Cat("input: '", input, "' ");
  return Cat(text, attrs, "}\n");
}
std::string AttrText(const std::string& key, const std::string& value) {
  return Cat("attr { key: '", key, "' value { ", value, " } } ");
}
std::string Floats(const std::string& key) { return AttrText(key, "type: DT_FLOAT"); }
std::string Pair() { return Floats("dtype") + AttrText("shape", "shape { dim { size: 2 } }"); }
std::string Constant(const std::string& name, const std::string& dtype, const std::string& values) {
  return NodeText(name, "Const", {},
                  AttrText("dtype", "type: " + dtype) +
                      AttrText("value", Cat("tensor { dtype: ", dtype, " ", values, " }")));
}
std::string OneWord(const std::string& name, const std::string& word) {
  return Constant(name, "DT_STRING", Cat("tensor_shape { dim { size: 1 } } string_val: '", word, "'"));
}

// y = x * w, where the usual saver restores w from the key "weights".
std::string ScaleGraph() {
  return NodeText("x", "Placeholder", {}, Pair()) + NodeText("w", "VariableV2", {}, Pair()) +
         NodeText("y", "Mul", {"x", "w"}, Floats("T")) + Constant("save/Const", "DT_STRING", "") +
         OneWord("keys", "weights") + OneWord("slices", "") +
         NodeText("read", "RestoreV2", {"save/Const", "keys", "slices"},
                  AttrText("dtypes", "list { type: DT_FLOAT }")) +
         NodeText("assign", "Assign", {"w", "read"}, Floats("T")) +
         NodeText("save/restore_all", "NoOp", {"^assign"});
}

std::string SavedModelText(const std::string& graph, const std::string& more = "") {
  return Cat("meta_graphs { meta_info_def { tags: 'serve' from_the_future { a: 1 } } graph_def { ", graph,
             R"( }
    signature_def { key: 'serving_default' value {
      inputs { key: 'pixels' value { name: 'x:0' dtype: DT_INT8 } }
      outputs { key: 'scores' value { name: 'y:0' } } } })",
             more, "}");
}

class Models : public testing::Test {
 protected:
  void Save(const std::string& prefix, const Tensor& weights) const {
    const SavedTensor saved = SavedTensor::Create("weights", "", weights).value();
    ASSERT_TRUE(WriteCheckpointV2(FileSystem(), folder_ / prefix, {&saved, 1}).ok());
  }
  std::string WriteScaleModel(const std::string& nodes = "", const std::string& more = "") const {
    Save("model/variables/variables", Tensor::Vector<float>({2, 3}));
    folder_.Write("model/saved_model.pbtxt", SavedModelText(ScaleGraph() + nodes, more));
    return folder_ / "model";
  }
  static absl::StatusOr<std::vector<float>> Score(const absl::StatusOr<Model>& model) {
    RETURN_IF_ERROR(model.status());
    ASSIGN_OR_RETURN(const Plan plan, model->Compile());
    ASSIGN_OR_RETURN(const NamedTensors outputs, plan.Run({{"pixels", Tensor::Vector<float>({1, 10})}}));
    return outputs.ToVector<float>("scores");
  }

  const ScratchFolder folder_;
};

TEST_F(Models, LoadFromTheirFolderTheirFileOrMemory) {
  const std::string path = WriteScaleModel();
  EXPECT_THAT(Score(Model::Load(path)).value(), ElementsAre(2, 30));
  EXPECT_THAT(Score(Model::Load(path + "/saved_model.pbtxt")).value(), ElementsAre(2, 30));
  Save("other", Tensor::Vector<float>({5, 7}));
  EXPECT_THAT(Score(Model::Parse("\xef\xbb\xbf# A comment.\r\n" + SavedModelText(ScaleGraph()),
                                 {.checkpoint = folder_ / "other"}))
                  .value(),
              ElementsAre(5, 70));
  EXPECT_EQ(Model::Load(path)->signatures()[0].inputs[0].ToString(), "pixels: float32[2]");
}

TEST_F(Models, EndACommentAtABareCarriageReturn) {
  const std::string text =
      "# Line ends aren't alike.\n# The input.\rnode { name: 'x' op: 'Placeholder' attr { key: 'dtype' value "
      "{ type: DT_FLOAT } } }\r"
      "# The output.\rnode { name: 'y' op: 'Neg' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }\r\n"
      "node { name: 's' op: 'Const' attr { key: 'dtype' value { type: DT_STRING } }\r"
      "  attr { key: 'value' value { tensor { dtype: DT_STRING string_val: '\\'#\\r' } } } }";
  const Plan plan = Model::Parse(text)->Compile().value();
  EXPECT_THAT(plan.Run({{"x", Tensor::Vector<float>({3})}})->ToVector<std::string>("s:0").value(),
              ElementsAre("'#\r"));
  EXPECT_THAT(plan.Run({{"x", Tensor::Vector<float>({3})}})->ToVector<float>("y:0").value(), ElementsAre(-3));
}

TEST_F(Models, LeaveTheLooseEndsOfTf1ControlFlowOutOfTheirDefaultOutputs) {
  const Plan loops = Model::Load("tests/passes/gradient/tf1_loop.pb")->Compile().value();
  EXPECT_EQ(loops.outputs().size(), 5);  // The result, and four Exit nodes that nothing reads.
  EXPECT_EQ(loops.Run({{"x", Tensor::Vector<float>({1, 2, 3, 4})}}).status(), absl::OkStatus());

  const std::string truth = AttrText("T", "type: DT_BOOL");
  const std::string graph =
      NodeText("x", "Placeholder", {}, Pair()) +
      NodeText("p", "Placeholder", {}, AttrText("dtype", "type: DT_BOOL")) +
      NodeText("pivot", "Switch", {"p", "p"}, truth) + NodeText("no", "Identity", {"pivot"}, truth) +
      NodeText("a", "Switch", {"x", "p"}, Floats("T")) + NodeText("b", "Switch", {"x", "p"}, Floats("T")) +
      NodeText("negated", "Neg", {"a:1"}, Floats("T")) +
      NodeText("y", "Merge", {"b", "negated"}, Floats("T") + AttrText("N", "i: 2"));
  const Plan branch = Model::Parse(graph)->Compile().value();
  ASSERT_EQ(branch.outputs().size(), 1);
  const NamedTensors outputs =
      branch.Run({{"x", Tensor::Vector<float>({1, 2})}, {"p", Tensor::Scalar(true)}}).value();
  EXPECT_THAT(outputs.ToVector<float>("y:0").value(), ElementsAre(-1, -2));
}

TEST_F(Models, FeedASignaturesDefaults) {
  const std::string path = WriteScaleModel("", R"(signature_def { key: 'optional' value {
      inputs { key: 'pixels' value { name: 'x:0' } } outputs { key: 'scores' value { name: 'y:0' } }
      defaults { key: 'pixels' value { dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: 4 } } } })");
  const Plan plan = Model::Load(path)->Compile({.signature = "optional", .fetches = {"scores"}}).value();
  EXPECT_THAT(plan.Run({})->ToVector<float>("scores").value(), ElementsAre(8, 12));
}

TEST_F(Models, KeepTheCheckpointThatTheyOpened) {
  const absl::StatusOr<Model> model = Model::Load(WriteScaleModel());
  Save("model/variables/variables", Tensor::Vector<float>({0, 0}));
  EXPECT_THAT(Score(model).value(), ElementsAre(2, 30));
}

TEST_F(Models, RunFromManyThreadsAfterTheHandleIsGone) {
  const Plan plan = Model::Load(WriteScaleModel())->Compile().value();
  std::vector<std::jthread> threads;
  for (const float x : {1.0F, 2.0F, 3.0F, 4.0F}) {
    threads.emplace_back([&plan, x] {
      for (int run = 0; run < 50; ++run) {
        EXPECT_THAT(plan.Run({{"pixels", Tensor::Vector<float>({x, x})}})->ToVector<float>("scores").value(),
                    ElementsAre(2 * x, 3 * x));
      }
    });
  }
}

TEST_F(Models, SayWhatTheyExpect) {
  const Model model = Model::Load(WriteScaleModel()).value();
  const Plan plan = model.Compile().value();
  const auto invalid = [](std::string_view text) { return IsError(StatusCode::kInvalidArgument, text); };
  const auto absent = [](std::string_view text) { return IsError(StatusCode::kNotFound, text); };
  EXPECT_THAT(plan.Run({}).status(), invalid("not fed: pixels: float32[2]"));
  EXPECT_THAT(plan.Run({{"pixels", Tensor::Vector<int32_t>({1, 2})}}).status(),
              invalid("expects float32[2]"));
  EXPECT_THAT(plan.Run({{"pixels", Tensor::Scalar(1.0F)}}).status(), invalid("expects float32[2]"));
  EXPECT_THAT(plan.Run({{"pixel", Tensor::Scalar(1.0F)}}).status(), absent("did you mean pixels?"));
  EXPECT_THAT(model.Compile({.fetches = {"Score"}}).status(), absent("did you mean scores?"));
  EXPECT_THAT(model.Compile({.targets = {"restore_all"}}).status(), absent("did you mean save/restore_all?"));
  EXPECT_THAT(model.Compile({.signature = "predict"}).status(), absent("among serving_default"));
  EXPECT_THAT(Model::Load(folder_ / "model", {.tags = {"train"}}).status(), absent("are serve"));
  Save("wide", Tensor::Vector<float>({1, 2, 3}));
  EXPECT_THAT(Model::Load(folder_ / "model", {.checkpoint = folder_ / "wide"}).status(), invalid("has [3]"));
  std::filesystem::remove_all(folder_ / "model/variables");
  EXPECT_THAT(Score(Model::Load(folder_ / "model")).status(), absent("variables.index does not exist"));
}

TEST_F(Models, NameTheFileThatIsWrong) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "the file is empty"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"\x89HDF\r\n\x1a\n", "HDF5"},
      {"\x0a\x20\x0a\x01x\x12\x04NoOp", "GraphDef is cut short"},
      {"node {\n name: 'x' op:", "line 2"},
      {"versions { producer: 27 }", "no nodes"},
      {"Dear reader,", "not a GraphDef"}};
  for (const auto& [bytes, cause] : cases) {
    EXPECT_THAT(Model::Load(folder_.Write("graph.bytes", bytes)).status().ToString(),
                testing::AllOf(testing::HasSubstr("graph.bytes: "), testing::HasSubstr(cause)));
  }
  const std::string below = WriteScaleModel();
  EXPECT_THAT(Model::Load(folder_.path()).status(), IsError(StatusCode::kNotFound, "did you mean " + below));
}

TEST_F(Models, NeedOnlyTheOpsOnTheirPath) {
  const std::string nodes =
      NodeText("tokenizer", "Tokenizer", {}) + NodeText("fill", "FillTokenizer", {"tokenizer"}) +
      NodeText("init", "NoOp", {"^fill"}) + NodeText("tokens", "Tokenize", {"tokenizer"});
  const absl::StatusOr<Model> model = Model::Load(WriteScaleModel(
      nodes, "collection_def { key: 'legacy_init_op' value { node_list { value: 'init' } } }"));
  EXPECT_THAT(Score(model).value(), ElementsAre(2, 30));
  EXPECT_THAT(model->Compile({.fetches = {"tokens"}}).status(),
              IsError(StatusCode::kUnimplemented, "FillTokenizer, Tokenize, Tokenizer"));
  EXPECT_THAT(model->Describe().ops, testing::Contains(testing::AllOf(Field(&OpCount::op, "Tokenize"),
                                                                      Field(&OpCount::supported, false))));
}

TEST_F(Models, FindTheirAssetsEvenWhenStrict) {
  folder_.Write("model/assets/note.txt", "hello");
  const std::string nodes = Constant("path", "DT_STRING", "string_val: '/home/author/note.txt'") +
                            NodeText("note", "ReadFile", {"path"});
  const std::string path =
      WriteScaleModel(nodes, "asset_file_def { tensor_info { name: 'path:0' } filename: 'note.txt' }");
  const Plan plan = Model::Load(path, {.session = {.strict = true}})->Compile({.fetches = {"note"}}).value();
  EXPECT_THAT(plan.Run({})->ToVector<std::string>("note").value(), ElementsAre("hello"));
}

TEST_F(Models, FillAFrozenGraphsTables) {
  const std::string types = AttrText("key_dtype", "type: DT_STRING") + Floats("value_dtype");
  const std::string graph = NodeText("table", "HashTableV2", {}, types) + OneWord("keys", "a") +
                            Constant("fallback", "DT_FLOAT", "") +
                            Constant("values", "DT_FLOAT", "tensor_shape { dim { size: 1 } } float_val: 7") +
                            NodeText("fill", "InitializeTableV2", {"table", "keys", "values"},
                                     AttrText("Tkey", "type: DT_STRING") + Floats("Tval")) +
                            NodeText("init_all_tables", "NoOp", {"^fill"}) +
                            NodeText("found", "LookupTableFindV2", {"table", "keys", "fallback"},
                                     AttrText("Tin", "type: DT_STRING") + Floats("Tout"));
  const Model model = Model::Parse(graph).value();
  EXPECT_THAT(model.Compile()->Run({})->ToVector<float>("found:0").value(), ElementsAre(7));
  EXPECT_TRUE(model.Compile({.targets = {"init_all_tables"}})->Run({}).ok());
}

// As Keras 3 writes it: the restore op sets a copy, and only the object graph ties the original to its key.
TEST_F(Models, BindCapturedVariablesThroughTheObjectGraph) {
  const std::string function =
      Cat("library { function { signature { name: 'f' input_arg { name: 'v' type: DT_RESOURCE } "
          "output_arg { name: 'out' type: DT_FLOAT } } node_def { name: 'r' op: 'ReadVariableOp' input: 'v' ",
          Floats("dtype"), " } ret { key: 'out' value: 'r:value:0' } } }");
  const std::string call = AttrText("Tin", "list { type: DT_RESOURCE }") +
                           AttrText("Tout", "list { type: DT_FLOAT }") + AttrText("f", "func { name: 'f' }");
  const std::string path = WriteScaleModel(
      NodeText("original", "VarHandleOp", {}, Pair()) +
          NodeText("call", "StatefulPartitionedCall", {"original"}, call) + function,
      R"(object_graph_def { nodes { children { node_id: 1 local_name: 'k' } } nodes { variable {} }
                            concrete_functions { key: 'f' value { bound_inputs: 1 } } })");
  // nodes { children { node_id: 1 local_name: "k" } } nodes { attributes { name: ... checkpoint_key:
  // "weights" } }
  const std::string objects =
      "\n\7\n\5\10\1\22\1k"
      "\n\33\22\31\n\16VARIABLE_VALUE\32\7weights";
  const std::vector<SavedTensor> saved = {
      *SavedTensor::Create("weights", "", Tensor::Vector<float>({2, 3})),
      *SavedTensor::Create("_CHECKPOINTABLE_OBJECT_GRAPH", "", Tensor::Scalar(objects))};
  ASSERT_TRUE(WriteCheckpointV2(FileSystem(), path + "/variables/variables", saved).ok());
  for (const std::string name : {"call", "original"}) {
    EXPECT_THAT(Model::Load(path)->Compile({.fetches = {name}})->Run({})->ToVector<float>(name).value(),
                ElementsAre(2, 3));
  }
}

TEST(Inventory, TellsWhichOpsHaveGradients) {
  std::map<std::string, bool> gradients;
  const std::vector<OpInfo> ops = ListOps().value();
  for (const OpInfo& op : ops) gradients[op.name] = op.has_gradient;
  for (const char* op : {"MatMul", "Conv2D", "BiasAdd", "GatherV2", "Relu", "While"})
    EXPECT_TRUE(gradients.at(op)) << op;
  for (const char* op : {"ArgMax", "Less", "DecodeJpeg", "SaveV2"}) EXPECT_FALSE(gradients.at(op)) << op;
  EXPECT_THAT(ListDevices().value(), testing::Contains(Field(&DeviceInfo::name, "cpu")));
}

}  // namespace
}  // namespace runnel
