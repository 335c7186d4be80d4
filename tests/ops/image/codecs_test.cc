// What comparing with TensorFlow cannot show: damaged files, the memory budget, and ops that it no longer
// runs.
#include <algorithm>
#include <string>
#include <vector>

#include "core/elements.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using absl::StatusCode;
using namespace std::string_literals;

Tensor Photo() { return RandomTensor(DType::kUInt8, {40, 24, 3}, 1, 0, 255); }

std::string Encode(std::string_view op, const std::vector<Tensor>& inputs, const Attrs& attrs = {}) {
  return *RunOp(op, inputs, attrs).value()[0].data<std::string>();
}

// Both have two rows of two pixels.
std::string Gif() {
  return "GIF89a\2\0\2\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\2\0\2\0\0\7\6\x80\0\1\1\0\x81\0;"s;
}
std::string Bmp() {
  return "BM\x46\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\2\0\0\0\2\0\0\0\1\0\x18\0"s + std::string(40, '\0');
}

struct File {
  std::string_view decoder;
  std::string bytes;
};

std::vector<File> Files() {
  return {
      {"DecodeJpeg", Encode("EncodeJpeg", {Photo()})},
      {"DecodeJpeg", Encode("EncodeJpeg", {Photo()}, {{"progressive", true}})},
      {"DecodePng", Encode("EncodePng", {Photo()})},
      {"DecodeGif", Gif()},
      {"DecodeBmp", Bmp()},
      {"DecodeWav", Encode("EncodeWav", {RandomTensor(DType::kFloat32, {8, 2}, 2), Tensor::Scalar(8000)})}};
}

absl::Status Decode(std::string_view decoder, const std::string& bytes) {
  return RunOp(decoder, {Tensor::Scalar(bytes)}, {}, {.threads = 1, .max_memory = 8 << 20}).status();
}

TEST(Decoders, RejectTruncatedFiles) {
  for (const File& file : Files()) {
    ASSERT_TRUE(Decode(file.decoder, file.bytes).ok()) << file.decoder;
    for (size_t size = 0; size + 2 < file.bytes.size(); size += 1 + size / 8) {
      EXPECT_THAT(Decode(file.decoder, file.bytes.substr(0, size)), IsError(StatusCode::kInvalidArgument))
          << file.decoder << " of " << size << " bytes";
    }
  }
}

TEST(Decoders, SurviveDamagedHeaders) {
  for (const File& file : Files()) {
    for (size_t at = 0; at < std::min<size_t>(file.bytes.size(), 260); ++at) {
      for (const char value : {'\0', '\x7f', '\xff'}) {
        std::string damaged = file.bytes;
        damaged[at] = value;
        EXPECT_THAT(
            Decode(file.decoder, damaged).code(),
            testing::AnyOf(StatusCode::kOk, StatusCode::kInvalidArgument, StatusCode::kResourceExhausted))
            << file.decoder << " with byte " << at << " damaged";
      }
    }
  }
}

TEST(Decoders, CheckTheBudgetBeforeDecoding) {
  std::string jpeg = Encode("EncodeJpeg", {Photo()});
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\x20\0\x20\0"s);
  EXPECT_THAT(Decode("DecodeJpeg", jpeg), IsError(StatusCode::kResourceExhausted));

  std::string gif = Gif();
  gif.replace(gif.find(',') + 5, 4, "\xff\xff\xff\xff");
  EXPECT_THAT(Decode("DecodeGif", gif), IsError(StatusCode::kResourceExhausted));

  const Tensor blank = Tensor::Zeros(DType::kUInt8, {3000, 3000, 1}).value();
  EXPECT_THAT(Decode("DecodePng", Encode("EncodePng", {blank})), IsError(StatusCode::kResourceExhausted));
}

TEST(DecodeJpeg, KeepsWhatATruncatedFileHoldsIfAsked) {
  const std::string whole = Encode("EncodeJpeg", {Photo()}, {{"chroma_downsampling", false}});
  const Tensor expected = RunOp("DecodeJpeg", {Tensor::Scalar(whole)}).value()[0];
  const Tensor cut = Tensor::Scalar(whole.substr(0, whole.size() * 3 / 4));

  const Tensor recovered = RunOp("DecodeJpeg", {cut}, {{"try_recover_truncated", true}}).value()[0];
  EXPECT_EQ(recovered.shape(), expected.shape());
  EXPECT_THAT(RowsOf(recovered, 0, 16), TensorEq(RowsOf(expected, 0, 16)));

  const Tensor partial = RunOp("DecodeJpeg", {cut}, {{"acceptable_fraction", 0.4F}}).value()[0];
  EXPECT_THAT(RowsOf(partial, 0, 16), TensorEq(RowsOf(expected, 0, 16)));
  EXPECT_THAT(RowOf(partial, 39), TensorEq(Tensor::Zeros(DType::kUInt8, {24, 3}).value()));
  EXPECT_THAT(RunOp("DecodeJpeg", {cut}, {{"acceptable_fraction", 0.9F}}).status(),
              IsError(StatusCode::kInvalidArgument));
}

TEST(AdjustContrast, StretchesAboutTheMeanAndClips) {
  const auto out =
      RunOp("AdjustContrast", {MakeTensor<uint8_t>({1, 4, 1}, {0, 4, 6, 10}), Tensor::Scalar(2.0F),
                               Tensor::Scalar(0.0F), Tensor::Scalar(12.0F)});
  EXPECT_THAT(out.value()[0], TensorEq(MakeTensor<float>({1, 4, 1}, {0, 3, 7, 12})));
}

}  // namespace
}  // namespace runnel
