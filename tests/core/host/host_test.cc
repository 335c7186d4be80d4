// What the process around the library may be like: its locale, its forks and its limits.
#include <sys/wait.h>

#include <clocale>
#include <latch>
#include <thread>

#include "core/process_limits.h"
#include "runnel/dataset.h"
#include "support/graphs.h"
#include "support/scratch.h"

namespace runnel {
namespace {

// The whole program runs under it, since the library may parse some text only once.
class DecimalCommaLocale : public testing::Environment {
  void SetUp() override {
    const ScratchFolder folder;
    ASSERT_EQ(std::system(("localedef -i de_DE -f ISO-8859-1 " + folder / "de_DE").c_str()), 0);
    setenv("LOCPATH", folder.path().c_str(), 1);
    std::locale::global(std::locale("de_DE"));
    ASSERT_STREQ(std::localeconv()->decimal_point, ",");
  }
};
const auto* const kLocale = testing::AddGlobalTestEnvironment(new DecimalCommaLocale);

TEST(Locale, ChangesNoNumber) {
  EXPECT_THAT(RunOp("LeakyRelu", {Tensor::Scalar(-1.0F)}).value()[0], TensorEq(Tensor::Scalar(-0.2F)));
  EXPECT_THAT(RunOp("StringToNumber", {Tensor::Scalar<std::string>("1.5")}).value()[0],
              TensorEq(Tensor::Scalar(1.5F)));
  EXPECT_THAT(RunOp("AsString", {Tensor::Scalar(1234.5F)}).value()[0],
              TensorEq(Tensor::Scalar<std::string>("1234.500000")));
  EXPECT_EQ(Cat(1234.5), "1234.5");
}

// Each task waits for the other, so on one thread it would never end.
void MeetOnTwoThreads(Session& session) {
  std::latch both(2);
  session.environment().threads().Run(2, [&](int64_t /*task*/) { both.arrive_and_wait(); });
}

bool SucceedsInAChild(const std::function<bool()>& body) {
  if (fork() == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = 0;
  return wait(&status) > 0 && status == 0;
}

TEST(Fork, AChildHasAllItsThreads) {
  std::shared_ptr<Session> inherited = MakeSession({.threads = 2});
  MeetOnTwoThreads(*inherited);
  EXPECT_TRUE(SucceedsInAChild([&] {
    MeetOnTwoThreads(*std::exchange(inherited, nullptr));
    MeetOnTwoThreads(*MakeSession({.threads = 2}));
    return true;
  }));
}

TEST(Fork, AnIteratorThatWasWorkingAheadSaysSo) {
  const std::thread::id reader = std::this_thread::get_id();
  std::atomic<bool> is_ahead = false, may_go_on = false;
  const auto slow = [&](int64_t i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (std::this_thread::get_id() == reader) return i;
    is_ahead = true;
    may_go_on.wait(false);
    return i;
  };
  std::optional iterator = Dataset::Range(100).Map(slow, 2).WithOptions({.threads = 2}).Iterate().value();
  // The second element starts the work ahead.
  ASSERT_TRUE(iterator->Next().ok() && iterator->Next().ok());
  while (!is_ahead) std::this_thread::yield();
  EXPECT_TRUE(SucceedsInAChild([&] {
    const bool is_refused = absl::IsFailedPrecondition(iterator->Next().status());
    iterator.reset();
    return is_refused;
  }));
  may_go_on = true;
  may_go_on.notify_all();
}

TEST(Cgroups, TheTightestAncestorCountsInEitherVersion) {
  const ScratchFolder root;
  root.Write("proc/self/cgroup", "0::/jobs/one\n");
  root.Write("sys/fs/cgroup/jobs/one/memory.max", "max\n");
  root.Write("sys/fs/cgroup/jobs/one/cpu.max", "250000 100000\n");
  root.Write("sys/fs/cgroup/jobs/memory.max", "5000000\n");
  root.Write("sys/fs/cgroup/jobs/cpu.max", "max 100000\n");
  EXPECT_THAT(CgroupLimits::Read(root.path()), testing::FieldsAre(5000000, 3));

  root.Write("proc/self/cgroup", "4:memory:/box\n1:cpu,cpuacct:/unseen/box\n0::/\n");
  root.Write("sys/fs/cgroup/memory/box/memory.limit_in_bytes", "7000\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_THAT(CgroupLimits::Read(root.path()), testing::FieldsAre(7000, 1));
}

TEST(Budget, ThreadsCannotPassItTogether) {
  constexpr int kBlock = 1000;
  const Allocator::Owner allocator = Allocator::Create(kBlock);
  std::atomic<int> overshoots = 0;
  const auto contend = [&] {
    for (int i = 0; i < 300'000; ++i) {
      if (!allocator->Charge(kBlock).ok()) continue;
      overshoots += allocator->used() > kBlock ? 1 : 0;
      allocator->Refund(kBlock);
    }
  };
  std::thread other(contend);
  contend();
  other.join();
  EXPECT_EQ(overshoots, 0);
}

}  // namespace
}  // namespace runnel
