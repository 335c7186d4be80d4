// A loaded model is unaffected by what happens to its files.
#include <filesystem>

#include "formats/checkpoint.h"
#include "runnel/proto/tensor.pb.h"
#include "runnel/resources.h"
#include "runnel/training.h"
#include "support/graphs.h"
#include "support/scratch.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using testing::ElementsAre;

constexpr const char* kShard = "/variables/variables.data-00000-of-00001";

class Snapshot : public testing::Test {
 protected:
  Snapshot() {
    fs::copy("tests/exports/lookup_1", first_, fs::copy_options::recursive);
    fs::copy("tests/exports/lookup_2", second_, fs::copy_options::recursive);
  }

  static void ExpectFirstVersion(const Model& model) {
    const absl::StatusOr<Plan> plan = model.Compile();
    ASSERT_EQ(plan.status(), absl::OkStatus());
    const NamedTensors outputs = plan->Run({{"word", Tensor::Vector<std::string>({"a", "b"})}}).value();
    EXPECT_THAT(outputs.ToVector<float>("weight").value(), ElementsAre(101, 2));
    EXPECT_THAT(outputs.ToVector<std::string>("words").value(), ElementsAre("a\nb\n"));
  }

  void OverwriteInPlace() const {
    fs::copy(second_, first_, fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  }

  const ScratchFolder folder_;
  const std::string first_ = folder_ / "1", second_ = folder_ / "2";
};

TEST_F(Snapshot, OutlastsItsFilesBeingOverwrittenOrRemoved) {
  const Model overwritten = Model::Load(first_).value(), removed = Model::Load("file://" + first_).value();
  OverwriteInPlace();
  ExpectFirstVersion(overwritten);
  fs::remove_all(first_);
  ExpectFirstVersion(removed);
  ASSERT_EQ(SaveModel(removed, folder_ / "saved"), absl::OkStatus());
  ExpectFirstVersion(Model::Load(folder_ / "saved").value());
}

TEST_F(Snapshot, OutlastsAMovedLink) {
  const std::string current = folder_ / "current";
  for (const LoadOptions& options : {LoadOptions(), {.map_weights = true}, {.read_on_demand = true}}) {
    fs::create_directory_symlink(first_, current);
    const Model model = Model::Load(current, options).value();
    fs::remove(current);
    fs::create_directory_symlink(second_, current);
    ExpectFirstVersion(model);
    fs::remove(current);
  }
}

TEST_F(Snapshot, WeightsLeftOnDiskAreRefusedOnceTheyChange) {
  const Model model = Model::Load(first_, {.read_on_demand = true}).value();
  fs::copy_file(second_ + kShard, folder_ / "new");
  fs::rename(folder_ / "new", first_ + kShard);
  EXPECT_THAT(model.Compile().status(), IsError(StatusCode::kFailedPrecondition, "has changed"));
}

TEST_F(Snapshot, UnderInt8TheOriginalsLeaveMemoryAndOutlastTheirFiles) {
  const Tensor weights = RandomTensor(DType::kFloat32, {256, 256}, 1);
  ASSERT_EQ(WriteCheckpointV2(FileSystem(), folder_ / "c", {{SavedTensor::Create("w", "", weights).value()}}),
            absl::OkStatus());
  const auto load = [&](const std::shared_ptr<SharedResources>& resources) {
    LoadOptions options{.checkpoint = folder_ / "c"};
    options.session.precision = Precision::kInt8;
    options.session.resources = resources;
    return Model::Parse(R"(node { name: "w" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } }
                                  attr { key: "shape" value { shape { dim { size: 256 } dim { size: 256 } } } } })",
                        options)
        .value();
  };
  const auto free = std::make_shared<SharedResources>(1),
             limited = std::make_shared<SharedResources>(1, 1 << 30);
  const Model model = load(free), counted = load(limited);
  EXPECT_LT(free->used_memory(), std::ssize(weights.bytes()) / 8);
  EXPECT_GE(limited->used_memory(), std::ssize(weights.bytes()));
  fs::resize_file(folder_ / "c.data-00000-of-00001", 0);
  EXPECT_THAT(*model.Compile({.fetches = {"w"}})->Run({})->Find("w"), TensorEq(weights));
}

TEST_F(Snapshot, ADescriptionSaysWhatIsMissing) {
  const auto missing = [&] {
    return Model::Load(first_, {.read_on_demand = true})->Describe(Request()).value().missing_data;
  };
  EXPECT_EQ(missing(), absl::OkStatus());
  fs::remove(first_ + "/assets/words.txt");
  EXPECT_THAT(missing(), IsError(StatusCode::kNotFound, "words.txt"));
  fs::copy(second_ + "/assets", first_ + "/assets");
  fs::resize_file(first_ + kShard, 3);
  EXPECT_THAT(missing(), IsError(StatusCode::kDataLoss, "cut short"));
  fs::remove_all(first_ + "/variables");
  EXPECT_THAT(missing(), IsError(StatusCode::kNotFound, "no checkpoint"));
}

TEST_F(Snapshot, AQuantizedVariableIsSavedAsOne) {
  const Model model = Model::Load(first_).value();
  ExpectFirstVersion(model);
  ASSERT_EQ(SaveCheckpoint(model, folder_ / "saved"), absl::OkStatus());
  const Checkpoint saved = Checkpoint::Open(FileSystem(), folder_ / "saved").value();
  EXPECT_EQ(saved.entries().at("codes/.ATTRIBUTES/VARIABLE_VALUE").stored_dtype, proto::DT_QINT8);
}

TEST_F(Snapshot, OpsThatStoreQuantizedTensorsSaySo) {
  const Model model = Model::Parse(R"(
      node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_QINT8 } } }
      node { name: "path" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
      node { name: "bytes" op: "SerializeTensor" input: "x" attr { key: "T" value { type: DT_QINT8 } } }
      node { name: "save" op: "Save" input: ["path", "path", "x"] attr { key: "T" value { list { type: DT_QINT8 } } } })",
                                   {.session = {.allow_write = {folder_.path()}}})
                          .value();
  const std::string path = folder_ / "saved";
  const NamedTensors outputs = model.Compile({.fetches = {"bytes"}, .targets = {"save"}})
                                   ->Run({{"x", Tensor::Scalar<int8_t>(1)}, {"path", Tensor::Scalar(path)}})
                                   .value();
  proto::TensorProto message;
  ASSERT_TRUE(message.ParseFromString(*outputs.Find("bytes")->data<std::string>()));
  EXPECT_EQ(message.dtype(), proto::DT_QINT8);
  EXPECT_EQ(Checkpoint::Open(FileSystem(), path)->entries().at(path).stored_dtype, proto::DT_QINT8);
}

}  // namespace
}  // namespace runnel
