// File access, and checkpoints. The conformance suites read the checkpoints that TensorFlow wrote.
#include "core/files.h"

#include <sys/resource.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "core/elements.h"
#include "formats/checkpoint.h"
#include "formats/crc32c.h"
#include "support/graphs.h"
#include "support/scratch.h"

namespace runnel {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using namespace std::string_literals;

TEST(Files, WritesStayWhereTheyAreAllowed) {
  const ScratchFolder folder;
  folder.Write("inside/old", "");
  folder.Write("inside-not/old", "secret");
  std::filesystem::create_symlink(folder / "inside-not", folder / "inside/link");
  const FileSystem files({.confine_reads = true, .confine_writes = true, .writable = {folder / "inside"}});
  for (const char* way : {"inside-not", "inside/../inside-not", "inside/link", "inside/missing/../link"}) {
    EXPECT_THAT(files.Write(folder / way + "/new", "x"), IsError(StatusCode::kPermissionDenied)) << way;
    EXPECT_THAT(files.Read(folder / way + "/old").status(), IsError(StatusCode::kPermissionDenied)) << way;
    EXPECT_THAT(files.Remove(folder / way + "/old"), IsError(StatusCode::kPermissionDenied)) << way;
  }
  EXPECT_THAT(*FileSystem().List(folder / "inside-not"), ElementsAre("old"));
  EXPECT_THAT(*files.Match(folder / "inside/*"), ElementsAre(folder / "inside/old"));
  EXPECT_TRUE(files.Write(folder / "inside/deeper/new", "x").ok());
}

TEST(Files, AnUnfinishedWriteLeavesTheOldFile) {
  const ScratchFolder folder;
  const std::string path = folder.Write("file", "old");
  ASSERT_TRUE(FileSystem().Create(path).value()->Append("new").ok());
  EXPECT_EQ(folder.Read("file"), "old");
  EXPECT_THAT(*FileSystem().List(folder.path()), ElementsAre("file"));
}

TEST(Files, AFileUrlIsItsPath) {
  const ScratchFolder folder;
  const FileSystem files({.confine_writes = true, .writable = {folder / "inside"}});
  const std::string url = "file://" + folder / "inside/a";
  ASSERT_EQ(files.Write(url, "text"), absl::OkStatus());
  EXPECT_EQ(files.Read("file://localhost" + folder / "inside/a").value(), "text");
  EXPECT_THAT(files.Match(url + "*").value(), ElementsAre(url));
  EXPECT_THAT(files.Write("file://" + folder / "a", ""), IsError(StatusCode::kPermissionDenied));
  EXPECT_THAT(FileSystem().Write("gs://bucket/a", ""), IsError(StatusCode::kUnimplemented, "gs://"));
}

TEST(Files, NoneTakesThePlaceOfAClosedStandardStream) {
  const ScratchFolder folder;
  const auto write_while_printing = [&] {
    close(STDOUT_FILENO);
    const std::unique_ptr<OutputFile> file = FileSystem().Create(folder / "a").value();
    _exit(write(STDOUT_FILENO, "printed", 7) < 0 && file->Commit().ok() ? 0 : 1);
  };
  EXPECT_EXIT(write_while_printing(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(folder.Read("a"), "");
}

TEST(Files, AFlushedStreamEndsWellAndACutOneDoesNot) {
  const ScratchFolder folder;
  // TensorFlow's writer has been given three records, and flushed.
  const std::string flushed = absl::HexStringToBytes(
      "1f8b08000000000000036261800027d72096c4a46483639f6b8c5850c50c05af37e8a08919156c9d210010");
  const auto count = [&](std::string_view bytes) -> absl::StatusOr<int> {
    int records = 0;
    for (const absl::StatusOr<Element>& element : Dataset::TfRecords({folder.Write("a", bytes)}, "GZIP")) {
      RETURN_IF_ERROR(element.status());
      ++records;
    }
    return records;
  };
  EXPECT_EQ(count(flushed).value(), 3);
  for (size_t size = 14; size < flushed.size() - 2; ++size)
    EXPECT_THAT(count(flushed.substr(0, size)).status(), IsError(StatusCode::kDataLoss)) << size;
}

TEST(CheckpointShards, MayHaveMoreShardsThanFilesMayBeOpen) {
  constexpr int kShards = 40;
  const ScratchFolder folder;
  std::vector<std::string> parts;
  for (int i = 0; i < kShards; ++i) {
    const SavedTensor tensor = SavedTensor::Create(Cat(i), "", Tensor::Scalar(i)).value();
    ASSERT_TRUE(
        WriteCheckpointV2(FileSystem(), parts.emplace_back(folder / Cat("part", i)), {&tensor, 1}).ok());
    ASSERT_TRUE(WriteCheckpointV1(FileSystem(), folder / Cat("v1-", i, "-of-", kShards), {&tensor, 1}).ok());
  }
  ASSERT_TRUE(MergeCheckpointsV2(FileSystem(), parts, folder / "v2").ok());
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit few{kShards / 2, before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &before); };
  for (const char* name : {"v1", "v2"}) {
    const std::shared_ptr<Session> session = MakeSession({.threads = 1});
    Context context(session->environment());
    const Checkpoint checkpoint = Checkpoint::Open(FileSystem(), folder / name).value();
    for (int i = 0; i < kShards; ++i)
      EXPECT_THAT(checkpoint.Read(context, {.key = Cat(i), .dtype = DType::kInt32}).value(),
                  TensorEq(Tensor::Scalar(i)));
  }
}

TEST(Crc32c, MatchesTheStandardAtEveryLength) {
  EXPECT_EQ(Crc32c("123456789"), 0xe3069283);
  std::string bytes(7000, '\0');
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i * i / 7);
  const std::string_view all = bytes;
  for (const size_t cut : {0, 1, 8, 3071, 3072, 3073, 6999}) {
    const uint32_t first = Crc32c(all.substr(0, cut));
    EXPECT_EQ(Crc32c(all.substr(cut), first), PortableCrc32c(all));
    EXPECT_EQ(JoinCrcs(first, Crc32c(all.substr(cut)), all.size() - cut), PortableCrc32c(all));
  }
}

TEST(TensorSlice, KeysAreInTheOrderedCode) {
  EXPECT_EQ(TensorSlice::Parse("9000 3 64,8192:-")->Key("w"), "\0w\0\1\1\2\xc0\x40\xe0\x20\0\x80\x7f"s);
  for (const char* spec : {"4", "4 0,5", "4 -1,2", "4 0,0", "4 4 -", "x -", "4 9223372036854775807,2"}) {
    EXPECT_THAT(TensorSlice::Parse(spec).status(), IsError(StatusCode::kInvalidArgument)) << spec;
  }
}

class Checkpoints : public testing::Test {
 protected:
  static Tensor Text(const std::string& text) { return Tensor::Scalar(text); }
  static Tensor Texts(const std::vector<std::string>& texts) { return Tensor::Vector(texts); }
  std::vector<Tensor> Run(std::string_view op, const std::vector<Tensor>& inputs,
                          const Attrs& attrs = {}) const {
    return RunOp(op, inputs, attrs, {.allow_write = {folder_.path()}}).value();
  }
  absl::StatusOr<Tensor> Read(const std::string& name, const CheckpointItem& item,
                              Checkpoint::Storage storage = Checkpoint::Storage::kMemory) const {
    Context context(session_->environment());
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(FileSystem(), folder_ / name, storage));
    return checkpoint.Read(context, item);
  }

  const ScratchFolder folder_;
  const std::shared_ptr<Session> session_ = MakeSession();
  const Tensor left_ = MakeTensor<float>({2, 1}, {1, 4});
  const Tensor right_ = MakeTensor<float>({2, 2}, {2, 3, 5, 6});
};

TEST_F(Checkpoints, V1HoldsEachDType) {
  std::vector<Tensor> tensors = {Texts({"", "a\0b"s}), Tensor::Vector<bool>({true, false}),
                                 Tensor::Scalar(std::complex<float>(1, -2))};
  for (const DType dtype : {DType::kFloat16, DType::kFloat64, DType::kInt8, DType::kInt64}) {
    tensors.push_back(RandomTensor(dtype, {2, 3}, 1, -100, 100));
  }
  for (const Tensor& tensor : tensors) {
    Run("Save", {Text(folder_ / "v1"), Texts({"t"}), tensor});
    EXPECT_THAT(Run("Restore", {Text(folder_ / "v1"), Text("t")}, {{"dt", tensor.dtype()}}),
                ElementsAre(TensorEq(tensor)));
  }
}

TEST_F(Checkpoints, V1JoinsSlicesFromShards) {
  const Tensor base = Text(folder_ / "v1");
  const Tensor two = Tensor::Scalar(2);
  const Tensor first = Run("ShardedFilename", {base, Tensor::Scalar(0), two})[0];
  EXPECT_THAT(first, TensorEq(Text(folder_ / "v1-00000-of-00002")));
  Run("SaveSlices", {first, Texts({"w"}), Texts({"2 3 -:0,1"}), left_});
  EXPECT_THAT(Read("v1", {"w", "", DType::kFloat32}).status(),
              IsError(StatusCode::kInvalidArgument, "2 of the 6"));
  Run("SaveSlices", {Text(folder_ / "v1-00001-of-00002"), Texts({"w"}), Texts({"2 3 -:1,2"}), right_});
  const Tensor pattern = Run("ShardedFilespec", {base, two})[0];
  EXPECT_THAT(Run("RestoreSlice", {pattern, Text("w"), Text("2 3 1,1:0,2")}, {{"dt", DType::kFloat32}}),
              ElementsAre(TensorEq(MakeTensor<float>({1, 2}, {4, 5}))));
}

TEST_F(Checkpoints, V2MergesSlicesAndRemovesTheParts) {
  Run("SaveV2", {Text(folder_ / "parts/a"), Texts({"w"}), Texts({"2 3 -:0,1"}), left_});
  Run("SaveV2", {Text(folder_ / "parts/b"), Texts({"w"}), Texts({"2 3 -:1,2"}), right_});
  Run("MergeV2Checkpoints", {Texts({folder_ / "parts/a", folder_ / "parts/b"}), Text(folder_ / "all")});
  EXPECT_THAT(Read("all", {"w", "", DType::kFloat32}).value(),
              TensorEq(MakeTensor<float>({2, 3}, {1, 2, 3, 4, 5, 6})));
  EXPECT_THAT(*FileSystem().List(folder_.path()),
              ElementsAre("all.data-00000-of-00002", "all.data-00001-of-00002", "all.index"));
}

TEST_F(Checkpoints, LargeTensorsAreCheckedWhereverTheyAreStored) {
  using enum Checkpoint::Storage;
  const Tensor large = RandomTensor(DType::kFloat32, {1'200'000}, 1);
  // The lone byte leaves "odd" unaligned in the file.
  Run("SaveV2", {Text(folder_ / "c"), Texts({"even", "byte", "odd"}), Texts({"", "", ""}), large,
                 Tensor::Scalar<uint8_t>(1), large});
  for (const auto storage : {kMemory, kOwnFiles, kTemporaryFiles}) {
    for (const char* key : {"even", "odd"})
      EXPECT_TRUE(Identical(Read("c", {key, "", DType::kFloat32}, storage).value(), large));
  }
  std::string bytes = folder_.Read("c.data-00000-of-00001");
  bytes[4'500'000] ^= 1;
  folder_.Write("c.data-00000-of-00001", bytes);
  for (const auto storage : {kMemory, kOwnFiles, kTemporaryFiles}) {
    EXPECT_THAT(Read("c", {"even", "", DType::kFloat32}, storage).status(),
                IsError(StatusCode::kDataLoss, "checksum"));
  }
}

TEST_F(Checkpoints, ACopyThatCannotBeWrittenStaysInMemory) {
  const Tensor large = RandomTensor(DType::kFloat32, {100'000}, 1);
  Run("SaveV2", {Text(folder_ / "c"), Texts({"t"}), Texts({""}), large});
  const auto read = [&] {
    return Read("c", {"t", "", DType::kFloat32}, Checkpoint::Storage::kTemporaryFiles).value();
  };
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{1000, limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const Tensor limited = read();
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_TRUE(Identical(limited, large));
}

TEST_F(Checkpoints, NoDamageGivesOtherValues) {
  const Tensor words = Texts({"one", "", "three"});
  Run("SaveV2", {Text(folder_ / "c"), Texts({"words"}), Texts({""}), words});
  for (const char* name : {"c.index", "c.data-00000-of-00001"}) {
    const std::string whole = folder_.Read(name);
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string flipped = whole;
      flipped[at] ^= '\x81';
      for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
        folder_.Write(name, damaged);
        const absl::StatusOr<Tensor> read = Read("c", {"words", "", DType::kString});
        if (read.ok()) {
          EXPECT_THAT(*read, TensorEq(words));
        } else {
          EXPECT_THAT(read.status(), IsError(StatusCode::kDataLoss, name));
        }
      }
    }
    folder_.Write(name, whole);
  }
}

}  // namespace
}  // namespace runnel
