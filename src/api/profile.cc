#include "runnel/profile.h"

#include <algorithm>
#include <cmath>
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
  bool measures_losses = false;
  std::map<std::string, std::pair<double, double>> losses;  // The two sums of squares.
};

Profile::Profile(bool measures_losses) : records_(std::make_unique<Records>()) {
  records_->measures_losses = measures_losses;
}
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

bool Profile::measures_losses() const { return records_->measures_losses; }

void Profile::RecordLoss(std::string_view node, double squared_error, double squared_length) {
  std::lock_guard lock(records_->mutex);
  auto& [error, length] = records_->losses[std::string(node)];
  error += squared_error;
  length += squared_length;
}

std::vector<Profile::Loss> Profile::losses() const {
  std::lock_guard lock(records_->mutex);
  std::vector<Loss> losses;
  for (const auto& [node, sums] : records_->losses)
    losses.push_back({node, sums.second > 0 ? std::sqrt(sums.first / sums.second) : 0});
  std::stable_sort(losses.begin(), losses.end(),
                   [](const Loss& a, const Loss& b) { return a.error > b.error; });
  return losses;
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
