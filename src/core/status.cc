#include "core/status.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace runnel {
namespace {

constexpr const char* kNodeIsNamed = "runnel/node";

}  // namespace

std::string Piece::Join(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) {
    switch (piece.kind_) {
      case Kind::kCString:
        text += static_cast<const char*>(piece.pointer_);
        break;
      case Kind::kText:
        text += std::string_view(static_cast<const char*>(piece.pointer_), piece.number_);
        break;
      case Kind::kLetter:
        text += static_cast<char>(piece.number_);
        break;
      case Kind::kSigned:
        absl::StrAppend(&text, piece.number_);
        break;
      case Kind::kUnsigned:
        absl::StrAppend(&text, static_cast<uint64_t>(piece.number_));
        break;
      case Kind::kReal:
        absl::StrAppend(&text, piece.real_);
        break;
      case Kind::kDType:
        text += DTypeName(static_cast<DType>(piece.number_));
        break;
      case Kind::kShape:
        text += static_cast<const Shape*>(piece.pointer_)->ToString();
        break;
      case Kind::kList:
        text += '[';
        for (int64_t i = 0; i < piece.number_; ++i) {
          absl::StrAppend(&text, i > 0 ? "," : "", static_cast<const int64_t*>(piece.pointer_)[i]);
        }
        text += ']';
        break;
    }
  }
  return text;
}

absl::Status Piece::Error(absl::StatusCode code, std::initializer_list<Piece> pieces) {
  return {code, Join(pieces)};
}

absl::Status Within(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status result(status.code(), Cat(place, ": ", status.message()));
  status.ForEachPayload(
      [&](absl::string_view key, const absl::Cord& value) { result.SetPayload(key, value); });
  return result;
}

absl::Status AtNode(std::string_view name, std::string_view op, const absl::Status& status) {
  if (status.ok() || status.GetPayload(kNodeIsNamed).has_value()) return status;
  absl::Status result = Within(name.empty() ? Cat(op) : Cat(name, " (", op, ")"), status);
  result.SetPayload(kNodeIsNamed, absl::Cord());
  return result;
}

void Throw(absl::Status status) { throw StatusError(std::move(status)); }

}  // namespace runnel
