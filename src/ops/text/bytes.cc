// Strings as containers of bytes: Base64, raw numbers, compression and serialized tensors.
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "core/environment.h"
#include "formats/tensor_proto.h"
#include "ops/host/attr_proto.h"
#include "ops/text/register.h"
#include "ops/text/text.h"
#include "runnel/proto/tensor.pb.h"

namespace runnel {
namespace {

struct EncodeBase64 : KeepsShape {
  bool pad;

  static EncodeBase64 Parse(NodeSpec& node) { return {{}, node.Bool("pad")}; }
  absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) const {
    for (int64_t i = 0; i < input.size(); ++i) {
      std::string& text = out.mutable_data<std::string>()[i];
      text = absl::WebSafeBase64Escape(input.data<std::string>()[i]);
      if (pad) text.append(-text.size() % 4, '=');
    }
    return absl::OkStatus();
  }
};

struct DecodeBase64 : KeepsShape {
  static absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) {
    // Abseil would let these by.
    const auto is_stray = [](char byte) { return byte == '.' || absl::ascii_isspace(byte); };
    for (int64_t i = 0; i < input.size(); ++i) {
      const std::string& text = input.data<std::string>()[i];
      if (std::any_of(text.begin(), text.end(), is_stray) ||
          !absl::WebSafeBase64Unescape(text, out.mutable_data<std::string>() + i)) {
        return Invalid(Quoted(text), " is not web-safe Base64, which has - and _ in place of + and /");
      }
    }
    return absl::OkStatus();
  }
};

struct RawDecoder {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype;
  bool little_endian;

  static RawDecoder Read(NodeSpec& node) {
    const DType dtype = node.Type("out_type");
    Require(kPlain.contains(dtype), "bytes cannot be decoded as ", dtype);
    return {dtype, node.Bool("little_endian")};
  }

  // Takes `length` bytes from each string, and zeros where it is shorter.
  absl::Status Decode(Context& context, const Tensor& input, int64_t length, Tensor& out) const {
    const auto width = static_cast<int64_t>(ElementSize(dtype));
    if (length % width != 0) return Invalid(length, " bytes are not a whole number of ", dtype, " values");
    ASSIGN_OR_RETURN(out, context.Allocate(dtype, Concatenate(input.shape(), {length / width})));
    char* const begin = out.mutable_data<char>();
    char* end = begin;
    for (const std::string& bytes : input.values<std::string>()) {
      std::fill(end + bytes.copy(end, length), end + length, 0);
      end += length;
    }
    if (dtype == DType::kBool) std::transform(begin, end, begin, [](char byte) { return byte != 0; });
    if (!little_endian) {
      const size_t part = ElementSize(RealPartOf(dtype));
      for (char* at = begin; at != end; at += part) std::reverse(at, at + part);
    }
    return absl::OkStatus();
  }
};

struct DecodeRaw : RawDecoder {
  static DecodeRaw Parse(NodeSpec& node) { return {Read(node)}; }
  static absl::StatusOr<Shape> Infer(const Shape& input) { return Concatenate(input, {Shape::kUnknown}); }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    const std::span<const std::string> strings = input.values<std::string>();
    const size_t length = strings.empty() ? 0 : strings[0].size();
    for (const std::string& bytes : strings) {
      if (bytes.size() != length) {
        return Invalid("the strings must have one length, but two have ", length, " and ", bytes.size(),
                       " bytes");
      }
    }
    return Decode(context, input, static_cast<int64_t>(length), out);
  }
};

struct DecodePaddedRaw : RawDecoder {
  static DecodePaddedRaw Parse(NodeSpec& node) { return {Read(node)}; }
  static absl::StatusOr<int64_t> Length(const Tensor& fixed_length) {
    ASSIGN_OR_RETURN(const int64_t length, ScalarInt(fixed_length, "fixed_length"));
    if (length <= 0) return Invalid("fixed_length must be positive, but is ", length);
    return length;
  }
  absl::StatusOr<Shape> Infer(const Shape& input, const Operand& fixed_length) const {
    if (fixed_length.value == nullptr) return Concatenate(input, {Shape::kUnknown});
    ASSIGN_OR_RETURN(const int64_t length, Length(*fixed_length.value));
    return Concatenate(input, {length / static_cast<int64_t>(ElementSize(dtype))});
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& fixed_length, Tensor& out) const {
    ASSIGN_OR_RETURN(const int64_t length, Length(fixed_length));
    return Decode(context, input, length, out);
  }
};

struct DecodeCompressed : KeepsShape {
  enum class Format : uint8_t { kNone, kZlib, kGzip };
  Format format;

  static DecodeCompressed Parse(NodeSpec& node) {
    return {{}, static_cast<Format>(node.Choice("compression_type", {"", "ZLIB", "GZIP"}))};
  }

  // As in TensorFlow, a stream that is cut short gives what it holds.
  absl::Status Inflate(const std::string& bytes, TextBudget& budget, std::string& out) const {
    if (bytes.size() > std::numeric_limits<uInt>::max()) return Invalid("the compressed data is over 4 GB");
    z_stream stream = {};
    constexpr int kGzipFlag = 16;
    if (inflateInit2(&stream, MAX_WBITS + (format == Format::kGzip ? kGzipFlag : 0)) != Z_OK) {
      return Exhausted("there is no memory to decompress");
    }
    const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
    stream.avail_in = bytes.size();
    std::array<char, 1 << 14> chunk;
    for (int code = Z_OK; code == Z_OK;) {
      stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
      stream.avail_out = chunk.size();
      code = inflate(&stream, Z_NO_FLUSH);
      if (code != Z_OK && code != Z_STREAM_END && code != Z_BUF_ERROR) {
        return DataLoss("cannot decompress: ", stream.msg != nullptr ? stream.msg : zError(code));
      }
      RETURN_IF_ERROR(budget.Take(std::ssize(chunk) - stream.avail_out));
      out.append(chunk.data(), chunk.size() - stream.avail_out);
      if (code == Z_STREAM_END && format == Format::kGzip && stream.avail_in > 0)
        code = inflateReset(&stream);
    }
    return absl::OkStatus();
  }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    if (format == Format::kNone) {
      out = input;
      return absl::OkStatus();
    }
    TextBudget budget(context);
    for (int64_t i = 0; i < input.size(); ++i) {
      RETURN_IF_ERROR(Inflate(input.data<std::string>()[i], budget, out.mutable_data<std::string>()[i]));
    }
    return absl::OkStatus();
  }
};

struct SerializeTensor {
  std::vector<int64_t> stored_dtype;

  static SerializeTensor Parse(NodeSpec& node) {
    return {node.GetOr<std::vector<int64_t>>(kStoredDTypes, {})};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*tensor*/) { return Shape{}; }
  absl::Status Run(Context& /*context*/, const Tensor& tensor, Tensor& out) const {
    proto::TensorProto message;
    RETURN_IF_ERROR(TensorToProto(tensor, message));
    if (!stored_dtype.empty()) message.set_dtype(static_cast<proto::DataType>(stored_dtype[0]));
    if (message.ByteSizeLong() > INT32_MAX || !message.SerializeToString(out.mutable_data<std::string>())) {
      return Invalid("a tensor of ", tensor.dtype(), tensor.shape(),
                     " is over the 2 GB that can be serialized");
    }
    return absl::OkStatus();
  }
};

struct ParseTensor {
  DType dtype;

  static ParseTensor Parse(NodeSpec& node) { return {node.Type("out_type")}; }
  absl::Status Run(Context& context, const Tensor& serialized, Tensor& out) const {
    ASSIGN_OR_RETURN(const std::string_view bytes, ScalarString(serialized, "serialized"));
    proto::TensorProto message;
    if (bytes.size() > INT32_MAX || !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      return Invalid(Quoted(bytes), " is not a serialized tensor");
    }
    ASSIGN_OR_RETURN(out, TensorFromProto(message, &context.environment().allocator()));
    if (out.dtype() != dtype) return Invalid("the serialized tensor is ", out.dtype(), ", not ", dtype);
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterByteOps(OpRegistry& ops) {
  ops.Host<EncodeBase64>("EncodeBase64", {.elementwise = true});
  ops.Host<DecodeBase64>("DecodeBase64", {.elementwise = true});
  ops.Host<DecodeRaw>("DecodeRaw");
  ops.Host<DecodePaddedRaw>("DecodePaddedRaw");
  ops.Host<DecodeCompressed>("DecodeCompressed", {.elementwise = true, .slow = true});
  ops.Host<SerializeTensor>("SerializeTensor");
  ops.Host<ParseTensor>("ParseTensor");
}

}  // namespace runnel
