// Files, saved states, and the ops that the public API and the conformance cases do not reach.
#include <fstream>

#include "formats/model_file.h"
#include "formats/record_file.h"
#include "formats/sealed_file.h"
#include "frontends/tensorflow/source_graph.h"
#include "ops/data/datasets.h"
#include "ops/data/pipeline.h"

namespace runnel {
namespace {

using absl::StatusCode;
using data::DatasetPtr;
using testing::ElementsAre;

constexpr char kPipeline[] = "tests/ops/data/fixtures/pipeline.pbtxt";
const Attrs kInt64s = {{"output_types", std::vector{DType::kInt64}}, {"output_shapes", std::vector{Shape()}}};

Tensor Int(int64_t value) { return Tensor::Scalar(value); }
Tensor Text(std::string text) { return Tensor::Scalar(std::move(text)); }

Value IntTable(Builder& builder) {
  return builder.Lower(
      "HashTableV2", {},
      {{"key_dtype", DType::kInt64}, {"value_dtype", DType::kInt64}, {"shared_name", "t"}})[0];
}

class Stages : public testing::Test {
 protected:
  ~Stages() override { std::filesystem::remove_all(folder_); }

  Tensor Make(std::string_view op, Element args, const Attrs& attrs = kInt64s,
              data::Functions functions = {}) {
    return data::DatasetTensor(
        data::MakeDataset(context_, op, "", std::move(args), attrs, std::move(functions)));
  }
  Tensor Range(int64_t start, int64_t stop) { return Make("RangeDataset", {Int(start), Int(stop), Int(1)}); }
  Tensor Repeat(const Tensor& input, int64_t count) { return Make("RepeatDataset", {input, Int(count)}); }
  int64_t SizeOf(const Tensor& dataset) { return data::DatasetOf(dataset).value()->Size(context_).value(); }

  // With a new pass, restored from the last one's state, for each element.
  Texts ReadRestarting(const Tensor& dataset) {
    Texts texts;
    for (std::string state;;) {
      data::Pipeline pipeline(context_, data::DatasetOf(dataset).value());
      if (!state.empty()) OrThrow(pipeline.Restore(context_, state));
      Element element;
      const absl::StatusOr<bool> more = pipeline.Next(context_, element);
      if (more.ok() && !*more) return texts;
      texts.push_back(more.ok() ? TextOf(element) : TextOf(more.status()));
      state = pipeline.Save(context_).value();
    }
  }

  static std::shared_ptr<data::Function> Traced(Recipe recipe) {
    return std::make_shared<data::Function>(std::move(recipe));
  }

  const std::string folder_ = TestFolder();
  const SessionOptions options_ = {.threads = 4, .allow_write = {folder_}};
  const std::shared_ptr<Session> session_ = MakeSession(options_);
  Context context_{session_->environment()};
};

TEST_F(Stages, TheFirstVersionOfEachFormatStillLoads) {
  const Dataset dataset = Dataset::Load(kPipeline).value();
  const Texts all = Read(Dataset::Load(kPipeline).value());
  Iterator iterator = dataset.Iterate().value();
  ASSERT_EQ(iterator.RestoreFromFile("tests/ops/data/fixtures/iterator_state_v1"), absl::OkStatus());
  EXPECT_EQ(Read(iterator), Texts(all.begin() + 8, all.end()));

  const Dataset cached = Dataset::Range(0).Cache("tests/ops/data/fixtures/cache_v1");
  EXPECT_THAT(Read(cached), ElementsAre("0", "1", "2"));
  EXPECT_EQ(cached.Cardinality().value(), 3);
}

TEST_F(Stages, ADamagedOrForeignStateIsRefused) {
  Iterator iterator = Dataset::Load(kPipeline)->Iterate().value();
  Read(iterator, 2);
  const std::string state = iterator.Save().value();
  for (size_t i = 0; i < state.size(); ++i) {
    std::string damaged = state;
    damaged[i] ^= 1;
    EXPECT_THAT(iterator.Restore(damaged), IsError(StatusCode::kDataLoss));
    EXPECT_THAT(iterator.Restore(state.substr(0, i)), IsError(StatusCode::kDataLoss));
  }
  const std::string payload(kIteratorStateFormat.Unseal(state).value().payload);
  SealedFormat newer = kIteratorStateFormat;
  ++newer.version;
  EXPECT_THAT(iterator.Restore(newer.Seal(payload)), IsError(StatusCode::kUnimplemented, "version"));
  EXPECT_THAT(Dataset::Range(20).Iterate()->Restore(state),
              IsError(StatusCode::kFailedPrecondition, "another pipeline"));
  EXPECT_EQ(Read(iterator).size(), 12);

  // Wrong values under a right checksum give an error or some other pass, but one that ends.
  for (size_t i = 0; i < payload.size(); ++i) {
    for (char change : {'\x01', '\x06', '\x7e'}) {
      std::string forged = payload;
      forged[i] = static_cast<char>(forged[i] ^ change);
      if (iterator.Restore(kIteratorStateFormat.Seal(forged)).ok()) {
        EXPECT_LT(Read(iterator, 1000).size(), 1000);
      }
    }
  }
}

TEST_F(Stages, ARecordFileCutAnywhereIsDataLossAfterItsWholeRecords) {
  const std::string path = folder_ + "/records";
  for (const char* compression : {"GZIP", "ZLIB", "SNAPPY", ""}) {
    OutputStream stream(FileSystem().Create(path).value(), *CompressionNamed(compression));
    for (const char* record : {"ab", "cd"}) ASSERT_EQ(WriteTfRecord(stream, record), absl::OkStatus());
    ASSERT_EQ(stream.Commit(), absl::OkStatus());
    EXPECT_THAT(Read(Dataset::TfRecords({path}, compression)), ElementsAre("\"ab\"", "\"cd\""));
  }
  constexpr int64_t kRecordSize = 18;
  for (int64_t size = 2 * kRecordSize - 1; size > kRecordSize; --size) {
    std::filesystem::resize_file(path, size);
    Iterator iterator = Dataset::TfRecords({path}).Iterate().value();
    EXPECT_THAT(Read(iterator, 1), ElementsAre("\"ab\""));
    EXPECT_THAT(iterator.Next().status(), IsError(StatusCode::kDataLoss, path + ": the record at offset 18"));
  }
}

TEST_F(Stages, LinesAndRowsMayBeLongerThanTheBuffer) {
  const std::string path = folder_ + "/long", long_field(300'000, 'x');
  ASSERT_EQ(FileSystem().Write(path, Cat("name,n\r\n\"a\"\"\n", long_field, "\",1\r\nb,2\r\nc,x\r\nd,\r\n")),
            absl::OkStatus());
  EXPECT_EQ(Read(Dataset::TextLines({path})).size(), 6);
  const Tensor csv = Make("CSVDataset",
                          {Text(path), Text(""), Int(1), Tensor::Scalar(true), Text(","),
                           Tensor::Scalar(true), Text(""), Tensor::Vector<int64_t>({}), Text("?"), Int(7)},
                          {{"output_types", std::vector{DType::kString, DType::kInt64}}});
  EXPECT_THAT(ReadRestarting(csv),
              ElementsAre(Cat(R"("a\"\n)", long_field, "\" 1"), "\"b\" 2", "INVALID_ARGUMENT", "\"d\" 7"));
}

TEST_F(Stages, ShufflesShortAndLongRecordsAsItDoesNumbers) {
  constexpr int64_t kCount = 3000, kBuffer = 1500, kSeed = 7;
  const auto line = [](int64_t index) {
    return Cat(index, std::string(index % 7 == 0 ? 2000 : index % 50, 'x'));
  };
  const std::string path = folder_ + "/lines";
  {
    std::ofstream file(path);
    for (int64_t index = 0; index < kCount; ++index) file << line(index) << '\n';
  }
  Texts expected;
  for (const std::string& index : Read(Dataset::Range(kCount).Shuffle(kBuffer, kSeed)))
    expected.push_back(Cat('"', line(std::stoll(index)), '"'));
  const auto shuffled = [&] { return Dataset::TextLines({path}).Shuffle(kBuffer, kSeed); };
  EXPECT_EQ(Read(shuffled()), expected);
  EXPECT_EQ(Read(shuffled().Batch(64).Unbatch()), expected);
  EXPECT_EQ(ReadWithRestart(shuffled(), 100, options_, options_), expected);
}

TEST_F(Stages, AFileCacheSurvivesARestartWhileItIsWritten) {
  for (size_t stop : {0, 3, 6, 8}) {
    const Dataset dataset = Dataset::Range(6).Shuffle(6).Cache(Cat(folder_, "/cache", stop)).Repeat(2);
    const Texts texts = ReadWithRestart(dataset, stop, options_, options_);
    ASSERT_EQ(texts.size(), 12);
    EXPECT_EQ(Texts(texts.begin(), texts.begin() + 6), Texts(texts.begin() + 6, texts.end()));
  }
  EXPECT_THAT(Read(Dataset::Range(1).Cache(folder_ + "/not_allowed")), ElementsAre("PERMISSION_DENIED"));
}

TEST_F(Stages, AChoiceResumesAfterAnInputHasEnded) {
  const Tensor choice =
      Make("DirectedInterleaveDataset", {Repeat(Range(0, 2), -1), Range(10, 11), Range(20, 23)});
  EXPECT_THAT(ReadRestarting(choice), ElementsAre("10", "20", "21", "22"));
}

TEST_F(Stages, NoCardinalityIsFalse) {
  const Tensor endless = Repeat(Range(0, 1), -1);
  EXPECT_EQ(SizeOf(Make("DirectedInterleaveDataset", {Repeat(Range(0, 2), 3), endless, endless})), 6);
  EXPECT_EQ(SizeOf(Repeat(Range(0, 0), -1)), 0);
  EXPECT_EQ(SizeOf(Make("ShuffleAndRepeatDataset", {Range(0, 0), Int(2), Int(1), Int(1), Int(-1)})), 0);
  for (bool drop : {false, true}) {
    const Tensor sliding = Make("SlidingWindowDataset", {Range(0, 11), Int(3), Int(2), Int(2)},
                                kInt64s.With("drop_remainder", drop));
    EXPECT_EQ(SizeOf(sliding), ReadRestarting(sliding).size());
  }
}

TEST_F(Stages, ParallelInterleaveKeepsTheOrderAndResumes) {
  const auto inner = Traced([](Builder& builder, const Values& args) {
    const Value range =
        builder.Lower("RangeDataset", {args[0] * 10, args[0] * 11, IntScalar(builder, 1)}, kInt64s)[0];
    return builder.Lower("SleepDataset", {range, IntScalar(builder, 50)}, kInt64s);
  });
  const Texts expected =
      ReadRestarting(Make("InterleaveDataset", {Range(0, 8), Int(3), Int(2)}, kInt64s, {{"f", inner}}));
  ASSERT_EQ(expected.size(), 28);
  const Tensor parallel =
      Make("ParallelInterleaveDatasetV3", {Range(0, 8), Int(3), Int(2), Int(-1)}, kInt64s, {{"f", inner}});
  EXPECT_EQ(ReadRestarting(parallel), expected);
  Texts texts;
  const DatasetPtr prefetched = data::DatasetOf(Make("PrefetchDataset", {parallel, Int(-1)})).value();
  OrThrow(data::ForEachElement(context_, prefetched, [&](Element& element) {
    texts.push_back(TextOf(element));
    return absl::OkStatus();
  }));
  EXPECT_EQ(texts, expected);
}

TEST_F(Stages, SavedElementsLoadAgain) {
  const auto by_parity = Traced([](Builder& /*builder*/, const Values& args) {
    return Values{FloorMod(args[0], ScalarLike(args[0], 2))};
  });
  const Attrs gzip = kInt64s.With("compression", "GZIP");
  EXPECT_EQ(ReadRestarting(Make("SaveDatasetV2", {Range(0, 5), Text(folder_ + "/sharded")}, gzip,
                                {{"shard_func", by_parity}}))
                .size(),
            5);
  const auto in_turn = Traced([](Builder& builder, const Values& args) {
    const auto shard = [&](int64_t index) {
      const Attrs variant = {{"output_types", std::vector{DType::kVariant}},
                             {"output_shapes", std::vector{Shape()}}};
      return builder.Lower("GetElementAtIndex", {args[0], IntScalar(builder, index)}, variant)[0];
    };
    return builder.Lower("ConcatenateDataset", {shard(0), shard(1)}, kInt64s);
  });
  const Tensor loaded = Make("LoadDataset", {Text(folder_ + "/sharded")}, gzip, {{"reader_func", in_turn}});
  EXPECT_THAT(ReadRestarting(loaded), ElementsAre("0", "2", "4", "1", "3"));
  EXPECT_EQ(SizeOf(loaded), 5);

  ASSERT_EQ(
      RunOp("SaveDataset", {Range(0, 3), Text(folder_ + "/plain")}, {{"use_shard_func", false}}, options_)
          .status(),
      absl::OkStatus());
  const std::string run = FileSystem().Match(folder_ + "/plain/*/*.shard").value().at(0);
  EXPECT_THAT(ReadRestarting(Make("SnapshotDatasetReader", {Text(run), Int(1)})), ElementsAre("1", "2"));
}

TEST_F(Stages, AGlobalShuffleGivesTensorFlowsOrder) {
  const Tensor shuffled =
      Make("GlobalShuffleDataset", {Range(0, 11), Int(87654321), Int(7), ResourceTensor(nullptr)});
  EXPECT_THAT(ReadRestarting(Make("TakeDataset", {Repeat(shuffled, 2), Int(13)})),
              ElementsAre("9", "0", "2", "1", "3", "8", "10", "5", "6", "4", "7", "1", "0"));
}

TEST_F(Stages, AWrittenPipelineTakesItsTableAlong) {
  const std::string function = R"pb(
    library {
      function {
        signature {
          name: "find"
          input_arg { name: "key" type: DT_INT64 }
          input_arg { name: "table" type: DT_RESOURCE }
          output_arg { name: "value" type: DT_INT64 }
        }
        node_def {
          name: "found"
          op: "LookupTableFindV2"
          input: [ "table", "key", "key" ]
        }
        ret { key: "value" value: "found:values:0" }
      }
    }
    node { name: "unused" op: "NoOp" })pb";
  const SourceFunction find = {
      "find", {}, SourceGraph::Create(ParseModelFile(std::string(function)).value().graph).value()};
  const Recipe recipe = [&](Builder& builder, const Values& args) {
    const Value table = IntTable(builder);
    builder.Lower("LookupTableImportV2", {table, IntsConst(builder, {1}), IntsConst(builder, {50})});
    return builder.Lower("DatasetToGraphV2",
                         builder.Lower("MapDataset", {args[0], table}, kInt64s.With("f", find)));
  };
  const std::string path = folder_ + "/pipeline.pb";
  ASSERT_EQ(FileSystem().Write(path, *RunRecipe(recipe, {Range(0, 3)}).value()[0].data<std::string>()),
            absl::OkStatus());
  EXPECT_THAT(Read(Dataset::Load(path).value()), ElementsAre("0", "50", "2"));
}

TEST_F(Stages, HintsChangeNothing) {
  for (const char* op : {"AssertNextDataset", "AssertPrevDataset", "ExperimentalAssertNextDataset"}) {
    EXPECT_THAT(ReadRestarting(Make(op, {Range(0, 2), Text("Map")})), ElementsAre("0", "1"));
  }
  const auto twice = Traced([](Builder& /*builder*/, const Values& args) { return Values{args[0] * 2}; });
  EXPECT_THAT(ReadRestarting(Make("ExperimentalMapDataset", {Range(0, 2)}, kInt64s, {{"f", twice}})),
              ElementsAre("0", "2"));
}

TEST_F(Stages, AFingerprintTellsPipelinesApart) {
  const auto of = [&](int64_t stop) { return TextOf(RunOp("DatasetFingerprint", {Range(0, stop)})); };
  EXPECT_EQ(of(3), of(3));
  EXPECT_NE(of(3), of(4));
}

TEST_F(Stages, ResourcesOfPassesCanBeMadeAndDeleted) {
  const Recipe recipe = [](Builder& builder, const Values& args) {
    const Value one = IntScalar(builder, 1);
    const Values seeds = builder.Lower("AnonymousRandomSeedGenerator", {one, one});
    const Values cache = builder.Lower("AnonymousMemoryCache", {});
    Value dataset = builder.Lower("ShuffleDatasetV2", {args[0], one, seeds[0]}, kInt64s)[0];
    for (Value handle : {cache[0], builder.Lower("DummyMemoryCache", {})[0]}) {
      dataset = builder.Lower("CacheDatasetV2", {dataset, builder.Const(Text("")), handle}, kInt64s)[0];
    }
    for (const char* op : {"DeleteRandomSeedGenerator", "DeleteSeedGenerator"}) builder.Lower(op, seeds);
    builder.Lower("DeleteMemoryCache", cache);
    const Values iterator = builder.Lower("AnonymousIteratorV3", {}, kInt64s);
    return Values{builder.Lower("DatasetToSingleElement", {dataset}, kInt64s)[0],
                  Equal(builder.Lower("IteratorGetDevice", iterator)[0],
                        builder.Lower("ExperimentalIteratorGetDevice", iterator)[0])};
  };
  EXPECT_EQ(TextOf(RunRecipe(recipe, {Range(7, 8)})), "7 true");
}

TEST_F(Stages, ADatasetFillsATable) {
  const Attrs pairs = data::TypeAttrs(std::vector<TensorType>(2, {DType::kInt64, Shape()}));
  const Recipe recipe = [](Builder& builder, const Values& args) {
    const Value table = IntTable(builder);
    builder.Lower("InitializeTableFromDataset", {table, args[0]});
    return builder.Lower("LookupTableFindV2", {table, IntsConst(builder, {1, 5}), IntScalar(builder, -1)});
  };
  EXPECT_EQ(TextOf(RunRecipe(recipe, {Make("ZipDataset", {Range(0, 3), Range(10, 13)}, pairs)})), "[11 -1]");
}

TEST_F(Stages, AGeneratorIsRefusedWithTheReason) {
  EXPECT_THAT(RunOp("GeneratorDataset", {}).status(), IsError(StatusCode::kUnimplemented, "Python"));
}

TEST_F(Stages, APipelineTooDeepForTheStackIsRefused) {
  Dataset dataset = Dataset::Range(1);
  for (int depth = 1; depth < 2000; ++depth) dataset = dataset.Take(1);
  EXPECT_THAT(Read(dataset), ElementsAre("0"));
  EXPECT_THAT(dataset.Take(1).Iterate().status(), IsError(StatusCode::kResourceExhausted, "deep"));
}

}  // namespace
}  // namespace runnel
