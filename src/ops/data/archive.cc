#include "ops/data/archive.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/dtypes.h"
#include "core/limits.h"
#include "core/object.h"
#include "ops/data/dataset.h"
#include "ops/data/graph_def.h"

namespace runnel::data {
namespace {

// In place of an object's number.
constexpr int64_t kNullObject = -1;
constexpr int64_t kNewDataset = -2;
constexpr int64_t kEncodedVariant = -3;

std::shared_ptr<const FunctionLibrary> LibraryOf(const Stage& stage) {
  for (const auto& attr : stage.attrs.entries()) {
    if (const auto* function = attr.second.As<SourceFunction>()) return function->library;
  }
  return nullptr;
}

}  // namespace

Archive::Archive(PullContext& pull, const Dataset& root, std::optional<Unsealed> saved)
    : pull_(pull),
      restoring_(saved.has_value()),
      version_(saved ? saved->version : kIteratorStateFormat.version),
      reader_(saved ? saved->payload : "") {
  Include(root);
  for (std::vector<const Dataset*> pending = {&root}; !pending.empty();) {
    const Dataset& dataset = *pending.back();
    pending.pop_back();
    libraries_.push_back(LibraryOf(*dataset.stage()));
    for (const Tensor& argument : dataset.arguments()) {
      if (!kHandles.contains(argument.dtype())) continue;
      for (const Handle& object : argument.values<Handle>()) Remember(object);
    }
    for (const DatasetPtr& nested : dataset.nested()) pending.push_back(nested.get());
  }
}

void Archive::Remember(const Handle& object) {
  object_numbers_.emplace(object.get(), static_cast<int64_t>(known_objects_.size()));
  known_objects_.push_back(object);
}

void Archive::Check(bool condition, std::string_view what) const {
  if (!condition) Throw(DataLoss("the iterator's state is not valid: ", what));
}

void Archive::Include(const Dataset& dataset) { datasets_.push_back(dataset.shared_from_this()); }

std::string Archive::Finish() {
  std::set<const Dataset*> seen;
  for (size_t next = 0; next < datasets_.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows.
    const DatasetPtr dataset = datasets_[next];
    if (!seen.insert(dataset.get()).second) continue;
    dataset->SharedFields(*this);
    datasets_.insert(datasets_.end(), dataset->nested().begin(), dataset->nested().end());
  }
  Check(reader_.empty(), "it has bytes left over");
  return std::move(written_);
}

void Archive::Name(std::string_view name) {
  std::string found(name);
  Transfer(found);
  if (found != name) Check(false, Cat("the field ", name, " is missing"));
}

void Archive::Field(std::string_view name, int64_t& value, int64_t min, int64_t max) {
  Field(name, value);
  if (value < min || value > max) Check(false, Cat(name, " is ", value, ", outside [", min, ", ", max, "]"));
}

void Archive::Child(std::string_view name, IteratorPtr& iterator, const Dataset& dataset) {
  if (!Flag(name, iterator != nullptr)) return iterator.reset();
  if (iterator == nullptr) iterator = dataset.Begin();
  iterator->Checkpoint(*this);
}

void Archive::Transfer(int64_t& value) {
  // Zigzag, so that small negative numbers are short too.
  if (!restoring_)
    return AppendVarint(written_, (static_cast<uint64_t>(value) << 1) ^ (value < 0 ? ~0ULL : 0));
  const uint64_t bits = reader_.Varint();
  Check(reader_.ok(), "it ends early");
  value = static_cast<int64_t>((bits >> 1) ^ (0 - (bits & 1)));
}

void Archive::Transfer(bool& value) {
  int64_t number = value ? 1 : 0;
  Transfer(number);
  value = number != 0;
}

size_t Archive::TransferCount(size_t count) {
  auto number = static_cast<int64_t>(count);
  Transfer(number);
  Check(!restoring_ || static_cast<uint64_t>(number) <= reader_.rest().size(), "it ends early");
  return number;
}

void Archive::TransferBytes(std::span<std::byte> bytes) {
  if (!restoring_) {
    written_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return;
  }
  const std::string_view saved = reader_.Bytes(bytes.size());
  Check(reader_.ok(), "it ends early");
  std::memcpy(bytes.data(), saved.data(), bytes.size());
}

void Archive::Transfer(std::string& text) {
  const size_t size = TransferCount(text.size());
  if (restoring_) text.resize(size);
  TransferBytes(std::as_writable_bytes(std::span(text)));
}

void Archive::Transfer(absl::Status& status) {
  auto code = static_cast<int64_t>(status.code());
  Transfer(code);
  if (code == 0) return;
  Check(code > 0 && code <= static_cast<int64_t>(absl::StatusCode::kUnauthenticated),
        "an error has no such code");
  std::string message(status.message());
  Transfer(message);
  if (restoring_) status = absl::Status(static_cast<absl::StatusCode>(code), message);
}

void Archive::Transfer(Outcome& outcome) {
  Transfer(outcome.status);
  Transfer(outcome.element);
}

void Archive::Transfer(std::vector<Element>& elements) {
  TransferList(elements, [this](Element& element) {
    Transfer(element);
    Check(!element.empty(), "an element has no components");
  });
}

void Archive::Transfer(Tensor& tensor) {
  auto number = static_cast<int64_t>(tensor.dtype());
  std::vector<int64_t> sizes(tensor.shape().begin(), tensor.shape().end());
  Transfer(number);
  Transfer(sizes);
  const auto dtype = static_cast<DType>(number);
  if (restoring_) {
    Check(number > 0 && number <= static_cast<int64_t>(DType::kUInt64) && kAnyDType.contains(dtype),
          "a tensor has no such dtype");
    const Shape shape(sizes);
    Check(static_cast<uint64_t>(shape.num_elements()) <= reader_.rest().size(), "it ends within a tensor");
    tensor = OrThrow(pull_.Allocate(dtype, shape));
  }
  if (dtype == DType::kString) {
    for (std::string& text : tensor.mutable_values<std::string>()) Transfer(text);
  } else if (kHandles.contains(dtype)) {
    for (Handle& object : tensor.mutable_values<Handle>()) Transfer(object, dtype);
  } else {
    TransferBytes(tensor.mutable_bytes());
    if (dtype != DType::kBool) return;
    Check(std::all_of(tensor.bytes().begin(), tensor.bytes().end(),
                      [](std::byte b) { return b <= std::byte{1}; }) ||
              !restoring_,
          "a bool is neither true nor false");
  }
}

void Archive::Transfer(Handle& object, DType dtype) {
  int64_t number = kNullObject;
  if (object != nullptr) {
    const auto known = object_numbers_.find(object.get());
    const bool is_dataset = object->kind() == Dataset::kKind;
    number = known != object_numbers_.end() ? known->second : is_dataset ? kNewDataset : kEncodedVariant;
    if (number == kEncodedVariant && dtype == DType::kResource) {
      Throw(Unimplemented("an iterator that holds ", object->kind(), " cannot be saved"));
    }
  }
  Transfer(number);
  if (number == kNewDataset) {
    TransferDataset(object);
  } else if (number == kEncodedVariant) {
    std::string bytes = restoring_ ? "" : OrThrow(EncodeTensor(VariantTensor(object)));
    Transfer(bytes);
    if (!restoring_) return;
    const Tensor decoded = OrThrow(DecodeTensor(pull_, bytes));
    object = *OrThrow(HandleOf(decoded, "a variant"));
  } else if (number != kNullObject && restoring_) {
    Check(static_cast<uint64_t>(number) < known_objects_.size(),
          "it refers to something that the pipeline lacks");
    object = known_objects_[number];
  }
}

void Archive::TransferDataset(Handle& object) {
  if (++nesting_ > kMaxNesting)
    Throw(Exhausted("an element holds datasets more than ", kMaxNesting, " deep"));
  std::string node;
  Element arguments;
  int64_t library = -1;
  if (!restoring_) {
    const auto& dataset = static_cast<const Dataset&>(*object);
    node = EncodeStage(*dataset.stage());
    arguments = dataset.arguments();
    if (const std::shared_ptr<const FunctionLibrary> own = LibraryOf(*dataset.stage())) {
      library = std::find(libraries_.begin(), libraries_.end(), own) - libraries_.begin();
      if (library == std::ssize(libraries_))
        Throw(Unimplemented("a dataset from another graph cannot be saved"));
    }
  }
  Transfer(node);
  Transfer(arguments);
  Transfer(library);
  if (restoring_) {
    Check(library < std::ssize(libraries_), "it refers to functions that the pipeline lacks");
    StagePtr stage = DecodeStage(pull_, node, library < 0 ? nullptr : libraries_[library], arguments);
    object = std::const_pointer_cast<Dataset>(MakeDataset(pull_, std::move(stage), std::move(arguments)));
  }
  Remember(object);
  Include(static_cast<const Dataset&>(*object));
  --nesting_;
}

}  // namespace runnel::data
