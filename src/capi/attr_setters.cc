// Setting the attributes of a graph's node and of an eager op.
#include "capi/objects.h"

namespace runnel::capi {
namespace {

std::string TextOf(const void* bytes, size_t size) {
  return size == 0 ? "" : std::string(static_cast<const char*>(bytes), size);
}

std::vector<std::string> TextsOf(const void* const* values, const size_t* sizes, int count) {
  std::vector<std::string> texts(count);
  for (int i = 0; i < count; ++i) texts[i] = TextOf(values[i], sizes[i]);
  return texts;
}

Shape ShapeFromC(const int64_t* sizes, int rank) {
  return rank < 0 ? Shape::UnknownRank() : Shape(std::span(sizes, rank));
}

std::vector<Shape> ShapesFromC(const int64_t* const* sizes, const int* ranks, int count) {
  std::vector<Shape> shapes(count);
  for (int i = 0; i < count; ++i) shapes[i] = ShapeFromC(sizes[i], ranks[i]);
  return shapes;
}

}  // namespace

void Description::SetTypes(const char* name, const TF_DataType* numbers, int count, bool is_list) {
  std::vector<DType> dtypes;
  for (const TF_DataType number : std::span(numbers, count)) {
    const absl::StatusOr<DType> dtype = DTypeFromTensorFlow(number);
    error.Update(Within(Cat("attribute ", name), dtype.status()));
    dtypes.push_back(dtype.value_or(DType::kInvalid));
  }
  is_list ? SetList(name, std::move(dtypes)) : Set(name, dtypes[0]);
}

void Description::SetTensors(const char* name, TF_Tensor* const* values, int count, bool is_list,
                             TF_Status* status) {
  Report(status, [&]() -> absl::Status {
    std::vector<Tensor> tensors;
    for (const TF_Tensor* value : std::span(values, count)) {
      ASSIGN_OR_RETURN(tensors.emplace_back(), FromC(*value, /*may_borrow=*/false));
    }
    is_list ? SetList(name, std::move(tensors)) : Set(name, tensors[0]);
    return absl::OkStatus();
  });
}

}  // namespace runnel::capi

using runnel::capi::ShapeFromC;
using runnel::capi::ShapesFromC;
using runnel::capi::TextOf;
using runnel::capi::TextsOf;

void TF_SetAttrInt(TF_OperationDescription* node, const char* name, int64_t value) { node->Set(name, value); }
void TF_SetAttrIntList(TF_OperationDescription* node, const char* name, const int64_t* values, int count) {
  node->SetList(name, std::vector<int64_t>(values, values + count));
}
void TF_SetAttrFloat(TF_OperationDescription* node, const char* name, float value) { node->Set(name, value); }
void TF_SetAttrFloatList(TF_OperationDescription* node, const char* name, const float* values, int count) {
  node->SetList(name, std::vector<float>(values, values + count));
}
void TF_SetAttrBool(TF_OperationDescription* node, const char* name, unsigned char value) {
  node->Set(name, value != 0);
}
void TF_SetAttrBoolList(TF_OperationDescription* node, const char* name, const unsigned char* values,
                        int count) {
  node->SetList(name, std::vector<bool>(values, values + count));
}
void TF_SetAttrType(TF_OperationDescription* node, const char* name, TF_DataType value) {
  node->SetTypes(name, &value, 1, /*is_list=*/false);
}
void TF_SetAttrTypeList(TF_OperationDescription* node, const char* name, const TF_DataType* values,
                        int count) {
  node->SetTypes(name, values, count, /*is_list=*/true);
}
void TF_SetAttrString(TF_OperationDescription* node, const char* name, const void* value, size_t size) {
  node->Set(name, TextOf(value, size));
}
void TF_SetAttrStringList(TF_OperationDescription* node, const char* name, const void* const* values,
                          const size_t* sizes, int count) {
  node->SetList(name, TextsOf(values, sizes, count));
}
void TF_SetAttrShape(TF_OperationDescription* node, const char* name, const int64_t* sizes, int rank) {
  node->Set(name, ShapeFromC(sizes, rank));
}
void TF_SetAttrShapeList(TF_OperationDescription* node, const char* name, const int64_t* const* sizes,
                         const int* ranks, int count) {
  node->SetList(name, ShapesFromC(sizes, ranks, count));
}
void TF_SetAttrTensor(TF_OperationDescription* node, const char* name, TF_Tensor* value, TF_Status* status) {
  node->SetTensors(name, &value, 1, /*is_list=*/false, status);
}
void TF_SetAttrTensorList(TF_OperationDescription* node, const char* name, TF_Tensor* const* values,
                          int count, TF_Status* status) {
  node->SetTensors(name, values, count, /*is_list=*/true, status);
}

void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value) { op->Set(name, value); }
void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count) {
  op->SetList(name, std::vector<int64_t>(values, values + count));
}
void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value) { op->Set(name, value); }
void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count) {
  op->SetList(name, std::vector<float>(values, values + count));
}
void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value) { op->Set(name, value != 0); }
void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count) {
  op->SetList(name, std::vector<bool>(values, values + count));
}
void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value) {
  op->SetTypes(name, &value, 1, /*is_list=*/false);
}
void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count) {
  op->SetTypes(name, values, count, /*is_list=*/true);
}
void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t size) {
  op->Set(name, TextOf(value, size));
}
void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values, const size_t* sizes,
                             int count) {
  op->SetList(name, TextsOf(values, sizes, count));
}
void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* sizes, int rank, TF_Status* status) {
  op->Set(name, ShapeFromC(sizes, rank));
  *status = {};
}
void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** sizes, const int* ranks, int count,
                            TF_Status* status) {
  op->SetList(name, ShapesFromC(sizes, ranks, count));
  *status = {};
}
void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status) {
  op->SetTensors(name, &value, 1, /*is_list=*/false, status);
}
