#include "core/row_index.h"

#include <map>
#include <random>

#include "support/graphs.h"

namespace runnel {
namespace {

// Few hashes, near the top of their range, make long runs of slots that wrap around.
TEST(RowIndex, AgreesWithAMapThroughInsertionsErasuresAndGrowth) {
  const std::shared_ptr<Session> session = MakeSession();
  const Context context(session->environment());
  RowIndex index;
  std::vector<int> keys;
  std::map<int, int64_t> rows;
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const int key = static_cast<int>(random() % 200);
    const size_t hash = UINT32_MAX - key % 13 * 99'999'999U;
    const auto has_key = [&](int64_t row) { return keys[row] == key; };
    ASSERT_EQ(index.Find(hash, has_key), rows.contains(key) ? rows[key] : RowIndex::kAbsent);
    if (rows.contains(key)) {
      index.Erase(hash, rows.extract(key).mapped());
    } else {
      ASSERT_TRUE(index.Reserve(context, index.size() + 1).ok());
      rows[key] = index.Insert(hash, std::ssize(keys), has_key);
      keys.push_back(key);
    }
    ASSERT_EQ(index.size(), rows.size());
  }
}

}  // namespace
}  // namespace runnel
