// A request's JSON as one flat array of tokens. A tensor's dtype may follow its values, so they are kept in a
// form that serves any.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace runnel::server {

// A value. What an array holds follows it, and so do an object's keys and values, in turn.
struct Json {
  enum class Kind : uint8_t { kNull, kBool, kInteger, kLargeInteger, kReal, kString, kArray, kObject };

  class Iterator {
   public:
    Iterator(const Json* at, int step) : at_(at), step_(step) {}
    const Json& operator*() const { return *at_; }
    void operator++() { at_ = at_[step_].after(); }
    bool operator!=(const Iterator& other) const { return at_ != other.at_; }

   private:
    const Json* at_;
    int step_;
  };

  Kind kind;
  uint32_t size;  // The bytes of a string, the items of an array or the keys of an object.
  union {
    int64_t integer;  // A boolean's too.
    uint64_t large_integer;
    double real;
    const char* letters;
    uint64_t descendants;  // The tokens within an array or an object.
  };

  bool is(Kind other) const { return kind == other; }
  std::string_view text() const { return {letters, size}; }
  const Json* after() const { return this + 1 + (kind >= Kind::kArray ? descendants : 0); }
  // Over an array's items or an object's keys.
  Iterator begin() const { return {this + 1, is(Kind::kObject) ? 1 : 0}; }
  Iterator end() const { return {after(), 0}; }
  const Json& value() const { return this[1]; }  // Of a key.
  // Null unless this is an object with that key.
  const Json* Find(std::string_view key) const;
  std::string_view KindName() const;  // "a string".
};

// Keeps its memory from one text to the next.
class JsonReader {
 public:
  static constexpr int kMaxDepth = 72;

  absl::Status Read(const std::string& text);  // NaN and Infinity are numbers.
  const Json& root() const { return tokens_.front(); }

 private:
  class Handler;

  std::vector<Json> tokens_;
  std::string strings_;
};

}  // namespace runnel::server
