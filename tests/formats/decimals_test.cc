#include "rows/decimals.h"

#include <gtest/gtest.h>

#include <bit>
#include <charconv>
#include <random>
#include <string>

namespace runnel::rows {
namespace {

TEST(ShortDecimal, GivesTheStandardParsersBitsOrDeclines) {
  constexpr std::string_view kLetters = "0123456789012345678901234567890123456789....-/:e+ \xae\xb5";
  std::mt19937 random(1);
  int taken = 0;
  for (int i = 0; i < 200'000; ++i) {
    std::string text = i % 2 == 0 ? "-" : "";
    for (size_t size = random() % 10; size > 0; --size) text += kLetters[random() % kLetters.size()];
    double value = 0, expected = 0;
    if (!ParseShortDecimal(text, value)) continue;
    ++taken;
    ASSERT_EQ(std::from_chars(text.data(), text.data() + text.size(), expected).ptr,
              text.data() + text.size())
        << text;
    ASSERT_EQ(std::bit_cast<uint64_t>(value), std::bit_cast<uint64_t>(expected)) << text;
  }
  EXPECT_GT(taken, 50'000);
}

}  // namespace
}  // namespace runnel::rows
