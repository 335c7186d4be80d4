#include "frontends/stablehlo/dialects.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_split.h"
#include "core/dtypes.h"
#include "core/elements.h"
#include "core/limits.h"
#include "frontends/stablehlo/cursor.h"
#include "runnel/extend/context.h"

namespace runnel::stablehlo {
namespace {

struct ElementCode {
  uint64_t code;
  std::string_view name;
  int bits;
  DType dtype = DType::kInvalid;
};

// clang-format off
constexpr ElementCode kElementCodes[] = {
    {0, "i1", 1, DType::kBool},        {2, "bf16", 16, DType::kBFloat16}, {3, "f16", 16, DType::kFloat16},
    {4, "f32", 32, DType::kFloat32},   {5, "f64", 64, DType::kFloat64},   {9, "index", 64, DType::kInt64},
    {11, "i8", 8, DType::kInt8},       {12, "i16", 16, DType::kInt16},    {13, "i32", 32, DType::kInt32},
    {14, "i64", 64, DType::kInt64},    {16, "ui8", 8, DType::kUInt8},     {17, "ui16", 16, DType::kUInt16},
    {18, "ui32", 32, DType::kUInt32},  {19, "ui64", 64, DType::kUInt64},
    {31, "i2", 2}, {10, "i4", 4}, {32, "ui2", 2}, {15, "ui4", 4}, {34, "tf32", 19},
    {6, "f8E4M3FN", 8}, {7, "f8E5M2", 8}, {27, "f8E4M3FNUZ", 8}, {28, "f8E5M2FNUZ", 8}, {29, "f8E4M3B11FNUZ", 8},
    {35, "f8E4M3", 8}, {36, "f8E3M4", 8}, {40, "f8E8M0FNU", 8}, {37, "f4E2M1FN", 4}, {38, "f6E2M3FN", 6},
    {39, "f6E3M2FN", 6}, {24, "quant.uniform", 0}, {30, "quant.uniform", 0},
    {41, "buffer", 0}, {42, "future", 0}};
// clang-format on

enum TypeCode : uint8_t {
  kComplexType = 1,
  kRankedTensorType = 20,
  kBoundedTensorType = 21,
  kTokenType = 22,
  kTupleType = 23,
  kUnrankedTensorType = 25,
};

enum VhloAttributeCode : uint8_t {
  kVhloArray = 1,
  kVhloBoolean = 2,
  kVhloComparisonDirection = 3,
  kVhloComparisonType = 4,
  kVhloDictionary = 6,
  kVhloFftType = 7,
  kVhloFloat = 8,
  kVhloInteger = 9,
  kVhloRngAlgorithm = 12,
  kVhloString = 14,
  kVhloTensor = 15,
  kVhloTranspose = 16,
};

enum BuiltinAttributeCode : uint8_t {
  kBuiltinDictionary = 1,
  kBuiltinString = 2,
  kBuiltinNamedLocation = 14
};

class TableDecoder {
 public:
  TableDecoder(std::span<const Encoded> types, size_t attribute_count,
               std::span<const std::string_view> strings, const Context* context)
      : types_(types), attribute_count_(attribute_count), strings_(strings), context_(context) {}

  // A tensor holds a complex number, which holds a float; nothing that Runnel runs nests deeper.
  Type DecodeType(int index, int levels = 3) const {
    if (types_[index].dialect != "vhlo" || levels == 0) return {};
    Cursor cursor(types_[index].bytes);
    const uint64_t code = cursor.Unsigned();
    const auto inner = [&] { return DecodeType(cursor.Index(types_.size()), levels - 1); };
    for (const ElementCode& element : kElementCodes) {
      if (element.code == code) return {Type::Kind::kElement, element.name, element.dtype, element.bits};
    }
    if (code == kTokenType) return {Type::Kind::kToken, "token"};
    if (code == kTupleType) return {Type::Kind::kTuple, "tuple"};
    if (code == kComplexType) {
      const DType part = inner().dtype;
      const DType dtype = part == DType::kFloat32 ? DType::kComplex64 : DType::kComplex128;
      return {Type::Kind::kElement, "complex", kFloating.contains(part) ? dtype : DType::kInvalid};
    }
    if (code != kRankedTensorType && code != kBoundedTensorType && code != kUnrankedTensorType)
      return {.name = "of a newer StableHLO"};
    if (code == kBoundedTensorType) cursor.Unsigned();  // Bounds on open sizes serve only a compiler.
    Shape shape = code == kUnrankedTensorType ? Shape::UnknownRank() : DecodeShape(cursor);
    Type tensor = inner();
    if (tensor.kind != Type::Kind::kElement) return {.name = tensor.name};
    tensor.kind = Type::Kind::kTensor;
    tensor.shape = std::move(shape);
    return tensor;
  }

  Attribute DecodeAttribute(const Encoded& encoded) const {
    Cursor cursor(encoded.bytes);
    if (encoded.dialect == "vhlo") return DecodeVhlo(cursor);
    if (encoded.dialect != "builtin") return {};
    switch (cursor.Unsigned()) {
      case kBuiltinDictionary:
        return List(Attribute::Kind::kDictionary, cursor, int64_t{2} * cursor.Count());
      case kBuiltinString:
        return String(cursor);
      case kBuiltinNamedLocation:
        return List(Attribute::Kind::kLocation, cursor, 2);
      default:
        return {};
    }
  }

 private:
  static Shape DecodeShape(Cursor& cursor) {
    Shape shape;
    for (int rank = cursor.Index(kMaxRank + 1); rank > 0; --rank)
      shape.push_back(std::max(cursor.Signed(), Shape::kUnknown));
    return shape;
  }

  Attribute String(Cursor& cursor) const {
    return {.kind = Attribute::Kind::kString, .text = strings_[cursor.Index(strings_.size())]};
  }

  Attribute List(Attribute::Kind kind, Cursor& cursor, int64_t count) const {
    Attribute list{kind};
    for (; count > 0; --count) list.items.push_back(cursor.Index(attribute_count_));
    return list;
  }

  Attribute DecodeVhlo(Cursor& cursor) const {
    switch (const uint64_t code = cursor.Unsigned()) {
      case kVhloArray:
        return List(Attribute::Kind::kArray, cursor, cursor.Count());
      case kVhloDictionary:
        return List(Attribute::Kind::kDictionary, cursor, int64_t{2} * cursor.Count());
      case kVhloString:
        return String(cursor);
      case kVhloBoolean:
      case kVhloComparisonDirection:
      case kVhloComparisonType:
      case kVhloFftType:
      case kVhloRngAlgorithm:
      case kVhloTranspose:
        return {.kind = Attribute::Kind::kInteger, .integer = static_cast<int64_t>(cursor.Unsigned())};
      case kVhloInteger:
      case kVhloFloat:
        return Number(cursor, code == kVhloFloat);
      case kVhloTensor:
        return Elements(cursor);
      default:
        return {};
    }
  }

  Attribute Number(Cursor& cursor, bool is_float) const {
    const Type type = DecodeType(cursor.Index(types_.size()));
    const int64_t bits = type.bits <= 8 ? cursor.Byte() : cursor.Signed();
    if (!is_float) return {.kind = Attribute::Kind::kInteger, .integer = bits};
    if (!kFloating.contains(type.dtype)) return {};
    return {.kind = Attribute::Kind::kFloat,
            .real = type.bits == 64 ? std::bit_cast<double>(bits)
                                    : std::bit_cast<float>(static_cast<uint32_t>(bits))};
  }

  Attribute Elements(Cursor& cursor) const {
    Attribute attribute{.kind = Attribute::Kind::kTensor, .type = cursor.Index(types_.size())};
    const Type type = DecodeType(attribute.type);
    const std::string_view bytes = cursor.Bytes(cursor.Unsigned());
    if (type.kind != Type::Kind::kTensor || type.dtype == DType::kInvalid) return {};
    if (!type.shape.is_static()) ThrowDamaged("a constant has an open size");
    const uint64_t count = type.shape.num_elements(), width = ElementSize(type.dtype);
    // Booleans take a bit each, or in some versions a byte. One element may stand for all.
    const bool is_bool = type.dtype == DType::kBool;
    const bool is_whole = bytes.size() % width == 0 && bytes.size() / width == count;
    const bool is_packed = is_bool && !is_whole && bytes.size() == (count + 7) / 8;
    if (!is_whole && !is_packed && bytes.size() != width) ThrowDamaged("a constant does not fit its type");
    const Shape shape = is_whole || is_packed ? type.shape : Shape();
    if (context_ == nullptr && shape.rank() > 0) return attribute;
    attribute.tensor =
        OrThrow(shape.rank() > 0 ? context_->Allocate(type.dtype, shape) : Tensor::Zeros(type.dtype, shape));
    if (!is_bool) {
      std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(attribute.tensor.mutable_bytes().data()));
      return attribute;
    }
    for (int64_t i = 0; i < attribute.tensor.size(); ++i)
      attribute.tensor.mutable_data<bool>()[i] = (is_packed ? bytes[i / 8] >> (i % 8) & 1 : bytes[i]) != 0;
    return attribute;
  }

  std::span<const Encoded> types_;
  size_t attribute_count_;
  std::span<const std::string_view> strings_;
  const Context* context_;
};

#define RUNNEL_CONVOLUTION_PROPERTIES                                                        \
  "batch_group_count feature_group_count input_batch_dimension input_feature_dimension "     \
  "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension " \
  "kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension "  \
  "output_spatial_dimensions precision_config rhs_dilation window_reversal window_strides"
#define RUNNEL_DOT_PROPERTIES                                                                    \
  "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions " \
  "rhs_contracting_dimensions"
#define RUNNEL_GATHER_PROPERTIES \
  "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map"
#define RUNNEL_SCATTER_PROPERTIES                                                                         \
  "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices " \
  "update_window_dims"
#define RUNNEL_CUSTOM_CALL_PROPERTIES                                                                \
  "api_version backend_config call_target_name called_computations has_side_effect operand_layouts " \
  "output_operand_aliases result_layouts"

// Ops, and their properties. Any other op's first version has none that Runnel reads.
constexpr std::pair<const char*, const char*> kProperties[] = {
    {"batch_norm_grad_v1 batch_norm_inference_v1 batch_norm_training_v1", "epsilon feature_index"},
    {"broadcast_in_dim_v1", "broadcast_dimensions"},
    {"broadcast_v1", "broadcast_sizes"},
    {"call_v1", "callee"},
    {"cbrt_v2 cosine_v2 exponential_minus_one_v2 exponential_v2 log_plus_one_v2 log_v2 logistic_v2 rsqrt_v2 "
     "sine_v2 sqrt_v2 tan_v2 tanh_v2",
     "result_accuracy"},
    {"cholesky_v1", "lower"},
    {"compare_v1", "compare_type comparison_direction"},
    {"composite_v1 composite_v2", "composite_attributes decomposition name version"},
    {"concatenate_v1 get_dimension_size_v1 set_dimension_size_v1", "dimension"},
    {"constant_v1", "value"},
    {"convolution_v1 dynamic_conv_v1", RUNNEL_CONVOLUTION_PROPERTIES " padding"},
    {"custom_call_v1", RUNNEL_CUSTOM_CALL_PROPERTIES},
    {"custom_call_v2", RUNNEL_CUSTOM_CALL_PROPERTIES " result_tilings"},
    {"dot_general_v1", RUNNEL_DOT_PROPERTIES},
    {"dot_general_v2", RUNNEL_DOT_PROPERTIES
     " accumulation_type allow_imprecise_accumulation lhs_component_count lhs_precision_type "
     "num_primitive_operations rhs_component_count rhs_precision_type"},
    {"dynamic_broadcast_in_dim_v1",
     "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions"},
    {"dynamic_conv_v2", RUNNEL_CONVOLUTION_PROPERTIES},
    {"dynamic_gather_v1", RUNNEL_GATHER_PROPERTIES},
    {"dynamic_gather_v2", RUNNEL_GATHER_PROPERTIES " operand_batching_dims start_indices_batching_dims"},
    {"dynamic_iota_v1 iota_v1", "iota_dimension"},
    {"dynamic_slice_v1", "slice_sizes"},
    {"fft_v1", "fft_length fft_type"},
    {"func_v1", "arg_attrs function_type res_attrs sym_name sym_visibility"},
    {"gather_v1", RUNNEL_GATHER_PROPERTIES " slice_sizes"},
    {"gather_v2", RUNNEL_GATHER_PROPERTIES " slice_sizes operand_batching_dims start_indices_batching_dims"},
    {"get_tuple_element_v1", "index"},
    {"map_v1 reduce_v1 reverse_v1", "dimensions"},
    {"pad_v1", "edge_padding_high edge_padding_low interior_padding"},
    {"reduce_precision_v1", "exponent_bits mantissa_bits"},
    {"reduce_window_v1", "base_dilations padding window_dilations window_dimensions window_strides"},
    {"rng_bit_generator_v1", "rng_algorithm"},
    {"scatter_v1", RUNNEL_SCATTER_PROPERTIES},
    {"scatter_v2", RUNNEL_SCATTER_PROPERTIES " input_batching_dims scatter_indices_batching_dims"},
    {"select_and_scatter_v1", "padding window_dimensions window_strides"},
    {"slice_v1", "limit_indices start_indices strides"},
    {"sort_v1", "dimension is_stable"},
    {"transpose_v1", "permutation"},
    {"triangular_solve_v1", "left_side lower transpose_a unit_diagonal"},
};

#undef RUNNEL_CONVOLUTION_PROPERTIES
#undef RUNNEL_DOT_PROPERTIES
#undef RUNNEL_GATHER_PROPERTIES
#undef RUNNEL_SCATTER_PROPERTIES
#undef RUNNEL_CUSTOM_CALL_PROPERTIES

std::vector<std::string_view> SortedWords(const char* text) {
  std::vector<std::string_view> words;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) words.emplace_back(word.data(), word.size());
  std::sort(words.begin(), words.end());
  return words;
}

}  // namespace

void DecodeTables(std::span<const Encoded> types, std::span<const Encoded> attributes,
                  std::span<const std::string_view> strings, const Context* context, Module& module) {
  const TableDecoder decoder(types, attributes.size(), strings, context);
  for (int i = 0; i < std::ssize(types); ++i) module.types.push_back(decoder.DecodeType(i));
  module.attributes.reserve(attributes.size());
  for (const Encoded& attribute : attributes) module.attributes.push_back(decoder.DecodeAttribute(attribute));
}

const std::vector<std::string_view>* PropertyNames(std::string_view versioned_op) {
  using Table = HashMap<std::string_view, std::vector<std::string_view>>;
  static const Table* const kTable = [] {
    auto* table = new Table{{"", {}}};
    for (const auto& [ops, names] : kProperties) {
      for (const std::string_view op : SortedWords(ops)) table->emplace(op, SortedWords(names));
    }
    return table;
  }();
  if (const auto found = kTable->find(versioned_op); found != kTable->end() && !versioned_op.empty())
    return &found->second;
  return versioned_op.ends_with("_v1") ? &kTable->at("") : nullptr;
}

}  // namespace runnel::stablehlo
