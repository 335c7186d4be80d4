// Open-addressed hash tables that stay whole when an allocation fails, which Abseil's do not. Their iterators
// give constant pairs: change a value through `[]`, `at` or the iterator's `value()`.
#pragma once

#include <tsl/robin_map.h>
#include <tsl/robin_set.h>

#include <functional>
#include <string>
#include <string_view>

#include "absl/hash/hash.h"

namespace runnel {

// Strings are hashed as views, so that a view finds one without a copy.
template <class Key>
using KeyHash = absl::Hash<std::conditional_t<std::is_same_v<Key, std::string>, std::string_view, Key>>;

template <class Key, class Value>
using HashMap = tsl::robin_map<Key, Value, KeyHash<Key>, std::equal_to<>>;
template <class Key>
using HashSet = tsl::robin_set<Key, KeyHash<Key>, std::equal_to<>>;

}  // namespace runnel
