// Making and passing on errors as Runnel does, for plugins and tools. Its names are short, so runnel.h leaves
// it out.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runnel/dtype.h"
#include "runnel/export.h"
#include "runnel/shape.h"
#include "runnel/status_error.h"

#define RUNNEL_RETURN_IF_ERROR(expression)                        \
  do {                                                            \
    if (absl::Status returned_ = (expression); !returned_.ok()) { \
      return returned_;                                           \
    }                                                             \
  } while (false)

#define RUNNEL_PASTE_EXPANDED(a, b) a##b
#define RUNNEL_PASTE(a, b) RUNNEL_PASTE_EXPANDED(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): the target may be a declaration.
#define RUNNEL_ASSIGN_VIA(result, target, ...) \
  auto result = (__VA_ARGS__);                 \
  if (!result.ok()) return result.status();    \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define RUNNEL_ASSIGN_OR_RETURN(target, ...) \
  RUNNEL_ASSIGN_VIA(RUNNEL_PASTE(result_, __COUNTER__), target, __VA_ARGS__)

namespace runnel {

// Some builds of Abseil have a string_view of their own. These two cross to it and back.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view ToStd(absl::string_view text) { return {text.data(), text.size()}; }

// A part of a message. It is formatted only when the message is made, and must not outlive its value.
class RUNNEL_API Piece {
 public:
  Piece(const char* text) : kind_(Kind::kCString), pointer_(text) {}
  template <class T>
  requires requires(const T& text) {
    { text.data() } -> std::convertible_to<const char*>;
  }
  Piece(const T& text)
      : kind_(Kind::kText), pointer_(text.data()), number_(static_cast<int64_t>(text.size())) {}
  Piece(char letter) : kind_(Kind::kLetter), number_(static_cast<unsigned char>(letter)) {}
  template <std::integral T>
  Piece(T number)
      : kind_(std::is_signed_v<T> ? Kind::kSigned : Kind::kUnsigned),
        number_(static_cast<int64_t>(+number)) {}
  Piece(double number) : kind_(Kind::kReal), real_(number) {}
  Piece(DType dtype) : kind_(Kind::kDType), number_(static_cast<int64_t>(dtype)) {}
  Piece(const Shape& shape) : kind_(Kind::kShape), pointer_(&shape) {}
  template <class T>
  requires requires(const T& list) {
    { list.data() } -> std::convertible_to<const int64_t*>;
  }
  Piece(const T& list)
      : kind_(Kind::kList), pointer_(list.data()), number_(static_cast<int64_t>(list.size())) {}

  static std::string Join(std::initializer_list<Piece> pieces);
  [[gnu::cold]] static absl::Status Error(absl::StatusCode code, std::initializer_list<Piece> pieces);

 private:
  enum class Kind : uint8_t { kCString, kText, kLetter, kSigned, kUnsigned, kReal, kDType, kShape, kList };
  Kind kind_;
  const void* pointer_ = nullptr;
  union {
    int64_t number_ = 0;
    double real_;
  };
};

// Joins text, numbers, dtypes, shapes and lists of int64_t.
template <class... Parts>
std::string Cat(const Parts&... parts) {
  return Piece::Join({parts...});
}

template <absl::StatusCode kCode>
struct ErrorMaker {
  template <class... Parts>
  absl::Status operator()(const Parts&... parts) const {
    return Piece::Error(kCode, {parts...});
  }
};

// Each takes what Cat takes: Invalid("sizes ", a, " and ", b, " differ").
inline constexpr ErrorMaker<absl::StatusCode::kInvalidArgument> Invalid;
inline constexpr ErrorMaker<absl::StatusCode::kNotFound> NotFound;
inline constexpr ErrorMaker<absl::StatusCode::kOutOfRange> OutOfRange;
inline constexpr ErrorMaker<absl::StatusCode::kFailedPrecondition> FailedPrecondition;
inline constexpr ErrorMaker<absl::StatusCode::kDataLoss> DataLoss;
inline constexpr ErrorMaker<absl::StatusCode::kUnimplemented> Unimplemented;
inline constexpr ErrorMaker<absl::StatusCode::kResourceExhausted> Exhausted;
inline constexpr ErrorMaker<absl::StatusCode::kPermissionDenied> PermissionDenied;
inline constexpr ErrorMaker<absl::StatusCode::kInternal> Internal;

// The same error with "`place`: " before its message. OK stays OK.
RUNNEL_API absl::Status Within(std::string_view place, const absl::Status& status);

// "; did you mean NAME?" for the choice most like `typed`, or "" when none is close.
RUNNEL_API std::string DidYouMean(std::string_view typed, std::span<const std::string_view> choices);

// Thrown where no status can be returned: in containers, and while copying strings.
struct RUNNEL_API OverBudget : std::bad_alloc {
  explicit OverBudget(absl::Status refusal) : status(std::move(refusal)) {}
  absl::Status status;
};

// Made beforehand, since there may be no memory for it when it is needed.
inline const absl::Status& kOutOfMemory =
    *new absl::Status(absl::ResourceExhaustedError("the process ran out of memory"));

// What `body` returns, or the status that it throws, or RESOURCE_EXHAUSTED.
template <class Body>
auto Catching(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const StatusError& error) {
    return error.status();
  } catch (const OverBudget& error) {
    return error.status;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::length_error&) {
    return Exhausted("a list is too long for any memory");
  }
}

}  // namespace runnel
