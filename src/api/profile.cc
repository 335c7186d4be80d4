#include "runnel/profile.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/files.h"

namespace runnel {
namespace {

constexpr size_t kMostTracedCalls = 200'000;

}  // namespace

struct Profile::Records {
  struct Call {
    const Row* row;
    int thread;
    Time start;
    Time end;
  };

  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, Row> rows;
  std::map<std::thread::id, int> threads;
  std::vector<Call> calls;
};

Profile::Profile() : records_(std::make_unique<Records>()) {}
Profile::~Profile() = default;

void Profile::Record(std::string_view node, std::string_view kernel, Time start, Time end, double flops,
                     double bytes) {
  std::lock_guard lock(records_->mutex);
  Row& row = records_->rows[{std::string(node), std::string(kernel)}];
  if (row.calls++ == 0) {
    row.node = node;
    row.kernel = kernel;
  }
  row.seconds += std::chrono::duration<double>(end - start).count();
  row.flops += flops;
  row.bytes += bytes;
  if (records_->calls.size() == kMostTracedCalls) return;
  const int thread =
      records_->threads.try_emplace(std::this_thread::get_id(), records_->threads.size()).first->second;
  records_->calls.push_back({&row, thread, start, end});
}

std::vector<Profile::Row> Profile::rows() const {
  std::lock_guard lock(records_->mutex);
  std::vector<Row> rows;
  for (const auto& entry : records_->rows) rows.push_back(entry.second);
  std::stable_sort(rows.begin(), rows.end(),
                   [](const Row& a, const Row& b) { return a.seconds > b.seconds; });
  return rows;
}

absl::Status Profile::WriteTrace(const std::string& path) const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  std::lock_guard lock(records_->mutex);
  Time first = Time::max();
  for (const Records::Call& call : records_->calls) first = std::min(first, call.start);
  nlohmann::json events = nlohmann::json::array();
  for (const Records::Call& call : records_->calls) {
    events.push_back({{"name", call.row->kernel},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", call.thread},
                      {"ts", Microseconds(call.start - first).count()},
                      {"dur", Microseconds(call.end - call.start).count()},
                      {"args", {{"node", call.row->node}}}});
  }
  const std::string text = nlohmann::json{{"traceEvents", std::move(events)}}.dump(
      -1, ' ', false, nlohmann::json::error_handler_t::replace);
  return FileSystem().Write(path, text);
}

}  // namespace runnel
