#include "server/json_tensors.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "server/dtypes.h"

namespace runnel::server {
namespace {

using Kind = Json::Kind;

template <class T>
bool ReadNumber(const Json& value, T& out) {
  if constexpr (std::is_same_v<T, bool>) {
    out = value.integer != 0;
    return value.is(Kind::kBool);
  } else if constexpr (std::is_integral_v<T>) {
    out = static_cast<T>(value.integer);
    return value.is(Kind::kInteger) ? std::in_range<T>(value.integer)
                                    : value.is(Kind::kLargeInteger) && std::is_same_v<T, uint64_t>;
  } else {
    using Real = std::conditional_t<Half<T>, float, T>;
    if (value.is(Kind::kReal)) {
      out = T(static_cast<Real>(value.real));
      return true;
    }
    out = T(value.is(Kind::kInteger) ? static_cast<Real>(value.integer)
                                     : static_cast<Real>(value.large_integer));
    return value.is(Kind::kInteger) || value.is(Kind::kLargeInteger);
  }
}

// Copies the elements of nested arrays, in order, and holds them to one shape.
template <class T>
class ElementReader {
 public:
  explicit ElementReader(Tensor& tensor) : next_(tensor.mutable_data<T>()) {}

  bool Read(const Json& value, std::span<const int64_t> sizes) {
    if (sizes.empty()) return ReadElement(value);
    if (!value.is(Kind::kArray) || value.size != sizes[0]) return Refuse(value, sizes[0]);
    for (const Json& item : value) {
      if (!(sizes.size() == 1 ? ReadElement(item) : Read(item, sizes.subspan(1)))) return false;
    }
    return true;
  }
  const absl::Status& error() const { return error_; }

 private:
  bool ReadElement(const Json& value) {
    if constexpr (Text<T>) {
      return (error_ = ReadBytes(value, *next_++)).ok();
    } else {
      return ReadNumber(value, *next_++) || Refuse(value);
    }
  }
  [[gnu::cold]] bool Refuse(const Json& value) {
    error_ = value.is(Kind::kInteger)
                 ? Invalid(value.integer, " is not a value of ", kDTypeOf<T>)
                 : Invalid("found ", value.KindName(), " where a value of ", kDTypeOf<T>, " belongs");
    return false;
  }
  [[gnu::cold]] bool Refuse(const Json& value, int64_t size) {
    error_ = Invalid("found ",
                     value.is(Kind::kArray) ? Cat("an array of ", value.size) : std::string(value.KindName()),
                     " where an array of ", size, " belongs");
    return false;
  }

  T* next_;
  absl::Status error_;
};

// `sizes` starts with those of any axes above the rows.
absl::StatusOr<Tensor> ReadRows(std::span<const Json* const> rows, DType dtype, std::vector<int64_t> sizes) {
  const size_t outer_rank = sizes.size();
  for (const Json* first = rows[0]; first->is(Kind::kArray); ++first) {
    sizes.push_back(first->size);
    if (first->size == 0) break;
  }
  RUNNEL_ASSIGN_OR_RETURN(const Shape shape, CheckedShape(sizes));
  int64_t tokens = 0;
  for (const Json* row : rows) tokens += row->after() - row;
  if (shape.num_elements() > tokens)
    return Invalid("its arrays differ in length: the first ones make ", shape);

  Tensor tensor;
  RUNNEL_RETURN_IF_ERROR(WithElementType(dtype, [&]<class T>() -> absl::Status {
    if constexpr (Complex<T>) {
      return Invalid("JSON has no form for ", dtype);
    } else {
      RUNNEL_ASSIGN_OR_RETURN(tensor, Tensor::Zeros(dtype, shape));
      ElementReader<T> reader(tensor);
      for (const Json* row : rows) {
        if (!reader.Read(*row, shape.dims().subspan(outer_rank))) break;
      }
      return reader.error();
    }
  }));
  return tensor;
}

}  // namespace

bool IsBase64(const Json& value) { return value.size == 1 && value.Find("b64") != nullptr; }

absl::Status ReadBytes(const Json& value, std::string& bytes) {
  const Json& text = IsBase64(value) ? *value.Find("b64") : value;
  if (!text.is(Kind::kString)) return Invalid("found ", text.KindName(), " where a string belongs");
  if (&text == &value) {
    bytes = text.text();
  } else if (!absl::Base64Unescape(ToAbsl(text.text()), &bytes)) {
    return Invalid("the text of \"b64\" is not base64");
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> TensorFromJson(const Json& value, DType dtype) {
  const Json* const only = &value;
  return ReadRows({&only, 1}, dtype, {});
}

absl::StatusOr<Tensor> StackFromJson(std::span<const Json* const> rows, DType dtype) {
  return ReadRows(rows, dtype, {static_cast<int64_t>(rows.size())});
}

}  // namespace runnel::server
