// Fails each allocation, read and write of a small job in turn. The linker sends Runnel's calls of the C
// library through the wrappers here, and operator new is replaced.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>

#include "api/model_impl.h"
#include "core/elements.h"
#include "formats/checkpoint.h"
#include "runnel/training.h"
#include "support/graphs.h"
#include "support/scratch.h"

namespace runnel {
namespace {

enum class Fault { kNone, kAllocation, kNew, kRead, kWrite, kKill };

std::atomic<Fault> armed = Fault::kNone;
std::atomic<int> calls_left = 0;

bool Strikes(Fault fault, int error) {
  if (armed == Fault::kKill && fault == Fault::kWrite && calls_left-- == 0) raise(SIGKILL);
  if (armed != fault || calls_left-- != 0) return false;
  errno = error;
  return true;
}

}  // namespace

#define RUNNEL_WRAP(Result, name, fault, error, failure, parameters, arguments) \
  extern "C" Result __real_##name parameters;                                   \
  extern "C" Result __wrap_##name parameters {                                  \
    return Strikes(Fault::fault, error) ? (failure) : __real_##name arguments;  \
  }

// clang-format off
RUNNEL_WRAP(void*, malloc, kAllocation, ENOMEM, nullptr, (size_t size), (size))
RUNNEL_WRAP(int, posix_memalign, kAllocation, ENOMEM, ENOMEM, (void** to, size_t unit, size_t size), (to, unit, size))
RUNNEL_WRAP(ssize_t, pread, kRead, EIO, -1, (int file, void* to, size_t size, off_t at), (file, to, size, at))
RUNNEL_WRAP(size_t, fwrite, kWrite, ENOSPC, 0, (const void* from, size_t size, size_t count, FILE* to), (from, size, count, to))
RUNNEL_WRAP(int, fflush, kWrite, ENOSPC, EOF, (FILE* file), (file))
RUNNEL_WRAP(int, fsync, kWrite, ENOSPC, -1, (int file), (file))
RUNNEL_WRAP(int, rename, kWrite, ENOSPC, -1, (const char* from, const char* to), (from, to))
RUNNEL_WRAP(int, link, kWrite, ENOSPC, -1, (const char* from, const char* to), (from, to))
RUNNEL_WRAP(int, linkat, kWrite, ENOSPC, -1, (int a, const char* from, int b, const char* to, int flags), (a, from, b, to, flags))
// clang-format on

}  // namespace runnel

void* operator new(size_t size) {
  void* memory = runnel::Strikes(runnel::Fault::kNew, ENOMEM) ? nullptr : runnel::__real_malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace runnel {
namespace {

constexpr const char* kModel = "examples/fashion/model";

int64_t CountEntries(const std::string& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

// Calls `job` with the first such call failing, then the second, and so on until it has no more. `check` gets
// each outcome. Returns how many were errors.
int FailEach(Fault fault, const std::function<absl::Status()>& job,
             const std::function<void(bool ok)>& check) {
  int errors = 0;
  for (int call = 0; !testing::Test::HasFailure(); ++call) {
    SCOPED_TRACE(call);
    const int64_t open_files = CountEntries("/proc/self/fd");
    armed = fault;
    calls_left = call;
    const absl::Status status = job();
    armed = Fault::kNone;
    EXPECT_EQ(CountEntries("/proc/self/fd"), open_files);
    check(status.ok());
    if (calls_left >= 0) {
      EXPECT_EQ(status, absl::OkStatus());
      break;
    }
    if (status.ok()) continue;  // What failed was an optimisation, or tidying up.
    ++errors;
    EXPECT_EQ(status.code(),
              fault == Fault::kRead ? absl::StatusCode::kUnknown : absl::StatusCode::kResourceExhausted)
        << status;
  }
  return errors;
}

absl::StatusOr<Tensor> Classify(const Model& model, const Tensor& pixels) {
  ASSIGN_OR_RETURN(const Plan plan, model.Compile({.signature = "logits"}));
  ASSIGN_OR_RETURN(std::vector<Tensor> outputs, plan.RunInOrder({&pixels, 1}));
  return outputs[0];
}

int64_t MemoryOf(const Model& model) { return model.impl()->session()->environment().allocator().used(); }

TEST(Faults, InALoadAndItsFirstRun) {
  const Tensor pixels = RandomTensor(DType::kFloat32, {1, 28, 28, 1}, 1);
  const Model reference = Model::Load(kModel, {.session = {.threads = 1}}).value();
  const Tensor expected = Classify(reference, pixels).value();
  for (const Fault fault : {Fault::kAllocation, Fault::kRead}) {
    const auto job = [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Model loaded, Model::Load(kModel, {.session = {.threads = 1}}));
      const absl::StatusOr<Tensor> first = Classify(loaded, pixels);
      armed = Fault::kNone;
      EXPECT_THAT(first.value_or(expected), TensorNear(expected, 1e-5));
      EXPECT_THAT(Classify(loaded, pixels).value(), TensorNear(expected, 1e-5));
      return first.status();
    };
    EXPECT_GT(FailEach(fault, job, [](bool /*ok*/) {}), 5);
  }
}

TEST(Faults, InALaterRun) {
  const Tensor pixels = RandomTensor(DType::kFloat32, {1, 28, 28, 1}, 1);
  const Model model = Model::Load(kModel, {.session = {.threads = 1}}).value();
  const Plan plan = model.Compile({.signature = "logits"}).value();
  const Tensor expected = plan.RunInOrder({&pixels, 1}).value()[0];
  const int64_t memory = MemoryOf(model);
  const auto check = [&](bool /*ok*/) {
    EXPECT_EQ(MemoryOf(model), memory);
    EXPECT_THAT(plan.RunInOrder({&pixels, 1}).value()[0], TensorEq(expected));
  };
  EXPECT_GT(FailEach(
                Fault::kAllocation,
                [&] {
                  return plan.RunInOrder({&pixels, 1}).status();
                },
                check),
            1);
}

TEST(Faults, InAPipeline) {
  const ScratchFolder folder;
  const Dataset lines = Dataset::TextLines({folder.Write("a", "1\n2\n3\n"), folder.Write("b", "4\n5\n")});
  const Dataset numbers = Dataset::Range(5).Map([](Expr<int64_t> x) { return x * x; });
  const Dataset batches = Dataset::Zip({lines, numbers})
                              .Shuffle(3, 7)
                              .Batch(2)
                              .Rebatch({3})
                              .Prefetch()
                              .WithOptions({.threads = 1});
  int64_t rows = 0;
  const auto pass = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(Iterator iterator, batches.Iterate());
    for (rows = 0;;) {
      RETURN_IF_ERROR(iterator.SaveToFile(folder / "state"));
      RETURN_IF_ERROR(iterator.RestoreFromFile(folder / "state"));
      ASSIGN_OR_RETURN(const std::optional<Element> element, iterator.Next());
      if (!element) return absl::OkStatus();
      rows += element->front().dim(0);
    }
  };
  for (const Fault fault : {Fault::kAllocation, Fault::kRead, Fault::kWrite}) {
    const auto check = [&](bool ok) {
      if (!ok) {
        EXPECT_EQ(pass(), absl::OkStatus());
      }
      EXPECT_EQ(rows, 5);
      EXPECT_EQ(CountEntries(folder.path()), 3);
    };
    EXPECT_GT(FailEach(fault, pass, check), 3);
  }
}

// Fails one `new` after another, in steps that grow, since there are many.
void FailEachNew(const std::function<absl::Status()>& job) {
  ASSERT_EQ(job(), absl::OkStatus());  // The process's tables are built.
  for (int call = 0; !testing::Test::HasFailure(); call += 1 + call / 200) {
    absl::Status status;
    calls_left = call;
    armed = Fault::kNew;
    status = job();
    armed = Fault::kNone;
    EXPECT_TRUE(status.ok() || absl::IsResourceExhausted(status)) << call << ": " << status;
    if (calls_left >= 0) return;
  }
}

TEST(Faults, OfNewInALoadAndItsRuns) {
  const std::string path = kModel;
  const Request request = {.signature = "logits"};
  const Tensor pixels = RandomTensor(DType::kFloat32, {4, 28, 28, 1}, 1);
  for (const int threads : {1, 2}) {
    const LoadOptions options = {.session = {.threads = threads}};
    const Plan kept = Model::Load(path, options)->Compile(request).value();
    const Tensor expected = kept.RunInOrder({&pixels, 1}).value()[0];
    const auto run = [&](const Plan& plan) -> absl::Status {
      ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, plan.RunInOrder({&pixels, 1}));
      return Identical(outputs[0], expected) ? absl::OkStatus() : Internal("another answer");
    };
    FailEachNew([&] { return run(kept); });
    FailEachNew([&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Model model, Model::Load(path, options));
      ASSIGN_OR_RETURN(const Plan plan, model.Compile(request));
      return run(plan);
    });
  }
}

TEST(Faults, OfNewInWorkAhead) {
  for (const char* name : {"seeded_map", "seeded_interleave"}) {
    const Dataset dataset =
        Dataset::Load(Cat("tests/exports/", name, ".pb"), {.threads = 3})->Batch(4).Prefetch();
    FailEachNew([&]() -> absl::Status {
      ASSIGN_OR_RETURN(Iterator iterator, dataset.Iterate());
      // It must end, although it goes on after each error.
      for (absl::Status first_error;;) {
        const absl::StatusOr<std::optional<Element>> next = iterator.Next();
        first_error.Update(next.status());
        if (next.ok() && !*next) return first_error;
      }
    });
  }
}

TEST(Faults, InCommittingFilesTogether) {
  const ScratchFolder folder;
  const auto write_all = [&](std::string_view text) -> absl::Status {
    std::vector<std::unique_ptr<OutputFile>> files;
    for (const char* name : {"a", "b", "c"}) {
      ASSIGN_OR_RETURN(files.emplace_back(), FileSystem().Create(folder / name));
      RETURN_IF_ERROR(files.back()->Append(text));
    }
    return OutputFile::CommitTogether(files);
  };
  ASSERT_EQ(write_all("old"), absl::OkStatus());
  const auto check = [&](bool ok) {
    EXPECT_EQ(folder.Read("a") + folder.Read("b") + folder.Read("c"), ok ? "newnewnew" : "oldoldold");
    EXPECT_EQ(CountEntries(folder.path()), 3);
  };
  EXPECT_GT(FailEach(
                Fault::kWrite, [&] { return write_all("new"); }, check),
            10);
}

TEST(Faults, InSavingAModel) {
  const Model model = Model::Load(kModel, {.session = {.threads = 1}, .read_on_demand = true}).value();
  const ScratchFolder folder;
  for (const Fault fault : {Fault::kAllocation, Fault::kRead, Fault::kWrite}) {
    const auto check = [&](bool ok) {
      EXPECT_EQ(CountEntries(folder.path()), ok);
      EXPECT_EQ(Model::Load(folder / "saved").ok(), ok);
      std::filesystem::remove_all(folder / "saved");
    };
    EXPECT_GT(FailEach(
                  fault, [&] { return SaveModel(model, folder / "saved"); }, check),
              3);
  }
}

// Replaces a checkpoint that holds 1 with one that holds 2, directly or as a sharded saver does.
class Replacing : public testing::TestWithParam<bool> {
 protected:
  absl::Status Save(float value) const {
    const std::string prefix = folder_ / "c", part = GetParam() ? folder_ / "temp/part" : prefix;
    const SavedTensor tensor = SavedTensor::Create("x", "", Tensor::Scalar(value)).value();
    RETURN_IF_ERROR(WriteCheckpointV2(FileSystem(), part, {&tensor, 1}));
    return GetParam() ? MergeCheckpointsV2(FileSystem(), {&part, 1}, prefix) : absl::OkStatus();
  }

  float Saved() const {
    const std::shared_ptr<Session> session = MakeSession({.threads = 1});
    Context context(session->environment());
    const Checkpoint checkpoint = Checkpoint::Open(FileSystem(), folder_ / "c").value();
    return *checkpoint.Read(context, {.key = "x", .dtype = DType::kFloat32}).value().data<float>();
  }

  void Reset() const {
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path()))
      std::filesystem::remove_all(entry);
    ASSERT_EQ(Save(1), absl::OkStatus());
  }

  const ScratchFolder folder_;
};

TEST_P(Replacing, AFullDiskLeavesTheOldCheckpoint) {
  Reset();
  const auto check = [&](bool ok) {
    EXPECT_EQ(Saved(), ok ? 2 : 1);
    Reset();
  };
  EXPECT_GT(FailEach(
                Fault::kWrite, [&] { return Save(2); }, check),
            5);
  ASSERT_EQ(Save(2), absl::OkStatus());
  EXPECT_THAT(FileSystem().Match(folder_ / "c.*").value(),
              testing::ElementsAre(folder_ / "c.data-00000-of-00001", folder_ / "c.index"));
}

TEST_P(Replacing, AKillLeavesOneOrTheOther) {
  std::vector<float> outcomes;
  for (int status = 1; status != 0;) {
    Reset();
    if (fork() == 0) {
      armed = Fault::kKill;
      calls_left = static_cast<int>(outcomes.size());
      _exit(Save(2).ok() ? 0 : 1);
    }
    wait(&status);
    ASSERT_TRUE(status == 0 || WIFSIGNALED(status));
    outcomes.push_back(Saved());
  }
  EXPECT_TRUE(std::is_sorted(outcomes.begin(), outcomes.end()));
  EXPECT_EQ(outcomes.front(), 1);
  EXPECT_EQ(outcomes.back(), 2);
}

INSTANTIATE_TEST_SUITE_P(Merged, Replacing, testing::Bool());

}  // namespace
}  // namespace runnel
