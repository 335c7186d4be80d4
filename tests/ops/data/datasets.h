// Reading datasets in tests.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/elements.h"
#include "runnel/dataset.h"
#include "support/graphs.h"

namespace runnel {

// An element as text, such as "[1 2] 3", or an error as its code.
using Texts = std::vector<std::string>;

inline std::string TextOf(const absl::StatusOr<Element>& element) {
  if (!element.ok()) return absl::StatusCodeToString(element.status().code());
  std::string text;
  for (const Tensor& component : *element)
    text += (text.empty() ? "" : " ") + Summarize(component, INT64_MAX - 1);
  return text;
}

// Up to `limit` outcomes. It goes on after an error.
inline Texts Read(Iterator& iterator, size_t limit = SIZE_MAX) {
  Texts texts;
  while (texts.size() < limit) {
    absl::StatusOr<std::optional<Element>> next = iterator.Next();
    if (next.ok() && !*next) break;
    texts.push_back(next.ok() ? TextOf(**next) : TextOf(next.status()));
  }
  return texts;
}

inline Texts Read(const Dataset& dataset, size_t limit = SIZE_MAX) {
  absl::StatusOr<Iterator> iterator = dataset.Iterate();
  return iterator.ok() ? Read(*iterator, limit) : Texts{iterator.status().ToString()};
}

// Reads `stop` outcomes with the options `before`, and the rest from the saved state with those `after`.
inline Texts ReadWithRestart(const Dataset& dataset, size_t stop, const SessionOptions& before,
                             const SessionOptions& after) {
  Iterator first = dataset.WithOptions(before).Iterate().value();
  Texts texts = Read(first, stop);
  Iterator second = dataset.WithOptions(after).Iterate().value();
  EXPECT_EQ(second.Restore(first.Save().value()), absl::OkStatus());
  for (std::string& text : Read(second)) texts.push_back(std::move(text));
  return texts;
}

// A new, empty folder for the present test.
inline std::string TestFolder() {
  std::string pattern = testing::TempDir() + "runnel_data_XXXXXX";
  return mkdtemp(pattern.data());
}

}  // namespace runnel
