#include "formats/json_feed.h"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "core/dtypes.h"
#include "core/limits.h"
#include "core/shapes.h"
#include "core/status.h"
#include "core/storage.h"
#include "formats/numbers.h"
#include "runnel/extend/graph.h"

namespace runnel {
namespace {

struct JsonScalar {
  enum class Kind : uint8_t { kLiteral, kString, kBase64 };  // A literal is a number, a bool or null.

  std::string Mention() const {
    constexpr size_t kMaxLength = 40;
    if (kind == Kind::kBase64) return "an object";
    const char* quote = kind == Kind::kString ? "\"" : "";
    return Cat(quote, text.substr(0, kMaxLength), text.size() > kMaxLength ? "..." : "", quote);
  }

  Kind kind;
  std::string_view text;
};

// The sizes of nested lists, which must be the same along each axis.
class Nesting {
 public:
  absl::Status Open() {
    if (std::ssize(open_) == kMaxRank) return Exhausted("the lists are nested more than ", kMaxRank, " deep");
    if (rank_ && open_.size() >= *rank_) return Ragged("a list stands among values");
    CountItem();
    open_.push_back(0);
    if (shape_.rank() < std::ssize(open_)) shape_.push_back(Shape::kUnknown);
    return absl::OkStatus();
  }

  absl::Status Close() {
    if (!rank_) rank_ = open_.size();
    const int64_t size = open_.back();
    open_.pop_back();
    int64_t& expected = shape_[static_cast<int>(open_.size())];
    if (!Compatible(expected, size))
      return Ragged(Cat("a list of ", expected, " is followed by one of ", size));
    expected = size;
    return absl::OkStatus();
  }

  absl::Status AddValue() {
    if (!rank_) rank_ = open_.size();
    CountItem();
    return open_.size() == *rank_ ? absl::OkStatus() : Ragged("a value stands among lists");
  }

  const Shape& shape() const { return shape_; }

 private:
  void CountItem() {
    if (!open_.empty()) ++open_.back();
  }
  absl::Status Ragged(std::string_view how) const {
    return Invalid("the lists are ragged: along axis ", open_.size(), ", ", how);
  }

  std::vector<int64_t> open_;  // The items so far of each open list.
  std::optional<size_t> rank_;
  Shape shape_;
};

// One pass over the text. The first finds the shape, and the second, which has a tensor, fills it.
class JsonPass : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonPass> {
 public:
  JsonPass() = default;
  JsonPass(Tensor& tensor, bool has_pairs) : tensor_(&tensor), has_pairs_(has_pairs) {}

  absl::Status Run(std::string_view text) {
    // Python writes NaN and Infinity bare.
    constexpr unsigned kFlags = rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseValidateEncodingFlag | rapidjson::kParseIterativeFlag;
    rapidjson::MemoryStream stream(text.data(), text.size());
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, *this);
    RETURN_IF_ERROR(status_);
    if (!result.IsError() && stream.Tell() == text.size()) return absl::OkStatus();
    const std::string_view before = text.substr(0, result.IsError() ? result.Offset() : stream.Tell());
    return Invalid("not JSON: line ", std::count(before.begin(), before.end(), '\n') + 1, ", column ",
                   before.size() - before.rfind('\n'), ": ",
                   result.IsError() ? rapidjson::GetParseError_En(result.Code()) : "A zero byte.");
  }

  // The parser calls these, and stops at the first that gives false.
  bool Null() { return Take({JsonScalar::Kind::kLiteral, "null"}); }
  bool Bool(bool value) { return Take({JsonScalar::Kind::kLiteral, value ? "true" : "false"}); }
  bool RawNumber(const char* text, size_t size, bool /*copy*/) {
    return Take({JsonScalar::Kind::kLiteral, {text, size}});
  }
  bool String(const char* text, size_t size, bool /*copy*/) {
    return Take({std::exchange(awaits_base64_, false) ? JsonScalar::Kind::kBase64 : JsonScalar::Kind::kString,
                 {text, size}});
  }
  bool StartArray() {
    ++depth_;
    if (awaits_base64_) return RefuseObject();
    return member_ != Member::kValues || tensor_ != nullptr || Check(nesting_.Open());
  }
  bool EndArray(size_t /*size*/) {
    --depth_;
    return member_ != Member::kValues || tensor_ != nullptr || Check(nesting_.Close());
  }
  bool StartObject() {
    ++depth_;
    return !awaits_base64_ || RefuseObject();
  }
  bool Key(const char* text, size_t size, bool /*copy*/) {
    const std::string_view key(text, size);
    if (depth_ == 1 && (key != "b64" || is_object()))
      return (!is_bytes_ || RefuseObject()) && StartMember(key);
    is_bytes_ |= depth_ == 1;
    awaits_base64_ = member_ != Member::kOther;
    return !awaits_base64_ || key == "b64" || RefuseObject();
  }
  bool EndObject(size_t size) {
    if (--depth_ == 0 && (size == 0 || is_object())) return StartMember("");
    return member_ == Member::kOther || size == 1 || RefuseObject();
  }

  const Shape& nested_shape() const { return nesting_.shape(); }
  // These three are for a tensor object.
  bool is_object() const { return !keys_.empty(); }
  const std::vector<std::string>& keys() const { return keys_; }
  const TensorType& declared() const { return declared_; }

 private:
  enum class Member : uint8_t { kValues, kDType, kShape, kOther };

  bool Check(const absl::Status& status) {
    status_.Update(status);
    return status.ok();
  }
  bool RefuseObject() { return Check(Invalid(R"(an object among the values must be {"b64": "..."})")); }

  bool StartMember(std::string_view key) {
    member_ = key == "values"  ? Member::kValues
              : key == "dtype" ? Member::kDType
              : key == "shape" ? Member::kShape
                               : Member::kOther;
    if (member_ == Member::kOther && is_object()) return true;
    if (std::count(keys_.begin(), keys_.end(), key) > 0) return Check(Invalid('"', key, "\" is given twice"));
    keys_.emplace_back(key);
    return true;
  }

  bool Take(const JsonScalar& value) {
    if (awaits_base64_) return RefuseObject();
    if (member_ == Member::kDType) {
      declared_.dtype = DTypeFromName(value.text).value_or(DType::kInvalid);
      return declared_.dtype != DType::kInvalid || Check(Invalid(value.Mention(), " is not a dtype"));
    }
    if (member_ == Member::kShape) {
      int64_t size = 0;
      if (depth_ != 2 || declared_.shape.rank() == kMaxRank)
        return Check(Invalid(R"("shape" must be a short list)"));
      if (!absl::SimpleAtoi(ToAbsl(value.text), &size) || size < 0)
        return Check(Invalid(value.Mention(), " is not a size"));
      declared_.shape.push_back(size);
    }
    if (member_ != Member::kValues) return true;
    if (tensor_ == nullptr) return Check(nesting_.AddValue());
    const int64_t index = has_pairs_ ? count_ / 2 : count_;
    const absl::Status stored =
        tensor_->dtype() == DType::kString ? StoreString(value, index) : Store(value, index);
    ++count_;
    return stored.ok() || Check(tensor_->rank() == 0 ? stored : Within(Cat("value ", index), stored));
  }

  absl::Status StoreString(const JsonScalar& value, int64_t index) {
    std::string& element = tensor_->mutable_data<std::string>()[index];
    if (value.kind == JsonScalar::Kind::kLiteral)
      return Invalid(R"(expected a string or {"b64": "..."}, but got )", value.Mention());
    if (value.kind == JsonScalar::Kind::kString) {
      element = value.text;
    } else if (!absl::Base64Unescape(ToAbsl(value.text), &element) &&
               !absl::WebSafeBase64Unescape(ToAbsl(value.text), &element)) {
      return Invalid(JsonScalar{JsonScalar::Kind::kString, value.text}.Mention(), " is not base64");
    }
    return absl::OkStatus();
  }

  absl::Status Store(const JsonScalar& value, int64_t index) {
    const bool may_be_number = value.kind == JsonScalar::Kind::kLiteral || value.text == "NaN" ||
                               value.text == "Infinity" || value.text == "-Infinity";
    const std::optional<WideNumber> number = may_be_number ? ParseWideNumber(value.text) : std::nullopt;
    if (!number) return Invalid("expected a number, but got ", value.Mention());
    if (has_pairs_ && count_ % 2 == 1) return StoreNumber(*tensor_, index, real_part_, *number);
    real_part_ = *number;
    return StoreNumber(*tensor_, index, *number);
  }

  Tensor* tensor_ = nullptr;
  bool has_pairs_ = false;  // Each complex value is [re, im].
  int64_t count_ = 0;
  WideNumber real_part_ = 0;

  absl::Status status_;
  int64_t depth_ = 0;
  Member member_ = Member::kValues;
  bool awaits_base64_ = false;
  bool is_bytes_ = false;  // The whole text is one {"b64": "..."}.
  std::vector<std::string> keys_;
  TensorType declared_ = {DType::kInvalid, Shape()};
  Nesting nesting_;
};

}  // namespace

absl::StatusOr<Tensor> TensorFromJson(std::string_view text, DType dtype, Allocator* allocator) {
  JsonPass survey;
  RETURN_IF_ERROR(survey.Run(text));
  if (survey.is_object()) {
    for (const char* key : {"dtype", "shape", "values"}) {
      if (std::count(survey.keys().begin(), survey.keys().end(), key) == 0)
        return Invalid(R"(a tensor needs "dtype", "shape" and "values"; ")", key, "\" is missing");
    }
    dtype = survey.declared().dtype;
  }
  if (kHandles.contains(dtype)) return Invalid("a ", dtype, " cannot be written as JSON");
  Shape shape = survey.nested_shape();
  const bool has_pairs =
      kComplex.contains(dtype) && shape.rank() > int{survey.is_object()} && shape.back() == 2;
  if (has_pairs) shape = SubShape(shape, 0, shape.rank() - 1);
  if (survey.is_object()) {
    if (shape.rank() != 1) return Invalid(R"("values" must be a flat list)");
    if (shape[0] != survey.declared().shape.num_elements())
      return Invalid(shape[0], " values do not fill shape ", survey.declared().shape);
    shape = survey.declared().shape;
  }
  ASSIGN_OR_RETURN(Tensor tensor, TensorStorage::Allocate(allocator, dtype, shape));
  RETURN_IF_ERROR(JsonPass(tensor, has_pairs).Run(text));
  if (dtype == DType::kString) RETURN_IF_ERROR(TensorStorage::CountCharacters(tensor));
  return tensor;
}

}  // namespace runnel
