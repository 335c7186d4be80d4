#include <climits>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/environment.h"
#include "formats/checkpoint.h"
#include "formats/sorted_table.h"
#include "formats/tensor_proto.h"
#include "runnel/proto/checkpoint.pb.h"

namespace runnel {
namespace {

// The empty key lists the file's tensors, and TensorSlice::Key leads to the values of each slice.
absl::StatusOr<proto::SavedTensorSlices> ReadRecord(const SortedTable& table, std::string_view key) {
  proto::SavedTensorSlices record;
  RETURN_IF_ERROR(table.Find(key, [&](std::string_view, std::string_view value) {
    return value.size() <= INT_MAX && record.ParseFromArray(value.data(), static_cast<int>(value.size()))
               ? absl::OkStatus()
               : DataLoss(table.path(), ": a record is damaged, or the file is not a V1 checkpoint");
  }));
  return record;
}

struct StoredSlice {
  absl::StatusOr<Tensor> operator()(Context& context) const {
    RETURN_IF_ERROR(context.CheckInterrupt());
    ASSIGN_OR_RETURN(proto::SavedTensorSlices record, ReadRecord(*table, key));
    proto::TensorProto& values = *record.mutable_data()->mutable_data();
    values.set_dtype(type);
    values.clear_tensor_shape();
    ShapeToProto(shape, *values.mutable_tensor_shape());
    return TensorFromProto(values, &context.environment().allocator());
  }

  std::shared_ptr<const SortedTable> table;
  std::string key;
  proto::DataType type;
  Shape shape;
};

absl::Status AddEntries(const std::shared_ptr<const SortedTable>& table, Checkpoint::Entries& entries) {
  ASSIGN_OR_RETURN(const proto::SavedTensorSlices contents, ReadRecord(*table, ""));
  for (const auto& tensor : contents.meta().tensor()) {
    const auto damaged = [&] {
      return DataLoss(table->path(), ": the record of ", tensor.name(), " is damaged");
    };
    const Checkpoint::Entry fresh{DTypeFromProto(tensor.type()),
                                  ShapeFromProto(tensor.shape()).value_or(Shape::UnknownRank()),
                                  tensor.type()};
    Checkpoint::Entry& entry = entries.emplace(tensor.name(), fresh).first->second;
    if (!fresh.shape.is_static() || fresh.shape != entry.shape || fresh.dtype != entry.dtype)
      return damaged();
    for (const proto::TensorSliceProto& listed : tensor.slice()) {
      const absl::StatusOr<TensorSlice> slice = TensorSlice::FromProto(listed, entry.shape);
      if (!slice.ok()) return damaged();
      entry.parts.push_back(
          {*slice, StoredSlice{table, slice->Key(tensor.name()), tensor.type(), slice->shape()}});
    }
  }
  return absl::OkStatus();
}

// This format's readers look only at the field of each dtype, never at tensor_content.
absl::Status SetValues(const Tensor& tensor, proto::TensorProto& out) {
  const auto copy = [&]<class T>(google::protobuf::RepeatedField<T>* field) {
    const T* values = reinterpret_cast<const T*>(tensor.bytes().data());
    field->Add(values, values + tensor.bytes().size() / sizeof(T));
  };
  switch (tensor.dtype()) {
    case DType::kFloat32:
      copy(out.mutable_float_val());
      break;
    case DType::kFloat64:
      copy(out.mutable_double_val());
      break;
    case DType::kComplex64:
      copy(out.mutable_scomplex_val());
      break;
    case DType::kComplex128:
      copy(out.mutable_dcomplex_val());
      break;
    case DType::kInt64:
      copy(out.mutable_int64_val());
      break;
    case DType::kBool:
      copy(out.mutable_bool_val());
      break;
    case DType::kFloat16:
      for (const Float16 value : tensor.values<Float16>()) out.add_half_val(value.bits);
      break;
    case DType::kString:
      for (const std::string& value : tensor.values<std::string>()) out.add_string_val(value);
      break;
    case DType::kInt8:
    case DType::kUInt8:
    case DType::kInt16:
    case DType::kUInt16:
    case DType::kInt32:
      for (int64_t i = 0; i < tensor.size(); ++i) out.add_int_val(static_cast<int32_t>(IntAt(tensor, i)));
      break;
    default:
      return Unimplemented("a V1 checkpoint cannot hold ", tensor.dtype());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Checkpoint::Entries> ReadEntriesV1(const FileSystem& files,
                                                  std::span<const std::string> paths) {
  Checkpoint::Entries entries;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(SortedTable table, SortedTable::Open(files, path));
    RETURN_IF_ERROR(AddEntries(std::make_shared<SortedTable>(std::move(table)), entries));
  }
  return entries;
}

absl::Status WriteCheckpointV1(const FileSystem& files, const std::string& path,
                               std::span<const SavedTensor> tensors) {
  proto::SavedTensorSlices contents;
  contents.mutable_meta()->mutable_versions()->set_producer(1);
  std::map<std::string, proto::SavedTensorSlices::Meta::Tensor*> listed;
  std::map<std::string, std::string> records;
  for (const auto& [key, slice, values, dtype] : tensors) {
    const auto type = static_cast<proto::DataType>(dtype);
    auto& listing = listed[key];
    if (listing == nullptr) {
      listing = contents.mutable_meta()->add_tensor();
      listing->set_name(key);
      listing->set_type(type);
      ShapeToProto(slice.whole(), *listing->mutable_shape());
    } else if (listing->type() != type ||
               ShapeFromProto(listing->shape()).value_or(Shape()) != slice.whole()) {
      return Invalid("the slices of ", key, " disagree about its dtype or shape");
    }
    slice.ToProto(*listing->add_slice());

    proto::SavedTensorSlices record;
    record.mutable_data()->set_name(key);
    slice.ToProto(*record.mutable_data()->mutable_slice());
    const auto too_large = [&key = key] { return Invalid(key, " is too large for a V1 checkpoint"); };
    if (values.bytes().size() > INT_MAX) return too_large();
    RETURN_IF_ERROR(SetValues(values, *record.mutable_data()->mutable_data()));
    if (record.ByteSizeLong() > INT_MAX) return too_large();
    if (!records.emplace(slice.Key(key), record.SerializeAsString()).second)
      return Invalid(key, " is saved twice");
  }
  records[""] = contents.SerializeAsString();
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, files.Create(path));
  RETURN_IF_ERROR(WriteSortedTable(records, *file));
  return file->Commit();
}

}  // namespace runnel
