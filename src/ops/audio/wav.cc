// WAV files of 16-bit PCM, to and from [frames, channels] floats in [-1, 1].
#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/define.h"
#include "ops/audio/register.h"
#include "ops/nn/loops.h"

namespace runnel {
namespace {

constexpr float kFullScale = 1 << 15;
constexpr int64_t kSampleBytes = 2;
constexpr int64_t kPcm = 1;
constexpr int64_t kFormatBytes = 16;

int64_t ReadLittleEndian(std::string_view bytes, size_t offset, int width) {
  int64_t value = 0;
  for (int i = 0; i < width; ++i) value |= int64_t{static_cast<uint8_t>(bytes[offset + i])} << (8 * i);
  return value;
}

void AppendLittleEndian(int64_t value, int width, std::string& bytes) {
  for (int i = 0; i < width; ++i) bytes.push_back(static_cast<char>(value >> (8 * i)));
}

absl::StatusOr<std::string_view> FindChunk(std::string_view file, std::string_view name) {
  constexpr size_t kFileHeader = 12, kChunkHeader = 8;
  if (file.size() < kFileHeader || !file.starts_with("RIFF") || file.substr(8, 4) != "WAVE") {
    return Invalid("the ", file.size(), " bytes are not a WAV file");
  }
  for (size_t offset = kFileHeader; offset + kChunkHeader <= file.size();) {
    const auto size = static_cast<size_t>(ReadLittleEndian(file, offset + 4, 4));
    if (file.substr(offset, 4) == name) {
      const std::string_view chunk = file.substr(offset + kChunkHeader, size);
      if (chunk.size() == size) return chunk;
      return Invalid("the WAV file's \"", name, "\" chunk has ", chunk.size(), " of its ", size, " bytes");
    }
    offset += kChunkHeader + size;
    // A chunk of odd size should be followed by a zero, which some writers leave out.
    if (size % 2 == 1 && offset < file.size() && file[offset] == '\0') ++offset;
  }
  return Invalid("the WAV file has no \"", name, "\" chunk");
}

struct DecodeWav {
  static constexpr bool kMakesOwnOutputs = true;
  int64_t desired_frames;  // Both are unknown to take the file's.
  int64_t desired_channels;

  static DecodeWav Parse(NodeSpec& node) {
    const DecodeWav op{node.Int("desired_samples"), node.Int("desired_channels")};
    Require(std::min(op.desired_frames, op.desired_channels) >= Shape::kUnknown, "cannot decode ",
            op.desired_frames, " samples of ", op.desired_channels, " channels");
    return op;
  }

  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*contents*/) const {
    return std::vector<Shape>{{desired_frames, desired_channels}, {}};
  }

  absl::Status Run(Context& context, const Tensor& contents, Tensor& audio, Tensor& sample_rate) const {
    ASSIGN_OR_RETURN(const std::string_view file, ScalarString(contents, "the contents"));
    ASSIGN_OR_RETURN(const std::string_view format, FindChunk(file, "fmt "));
    if (format.size() < kFormatBytes)
      return Invalid("the WAV file's format has only ", format.size(), " bytes");
    const int64_t encoding = ReadLittleEndian(format, 0, 2), channels = ReadLittleEndian(format, 2, 2);
    const int64_t frame_bytes = ReadLittleEndian(format, 12, 2), bits = ReadLittleEndian(format, 14, 2);
    if (encoding != kPcm || bits != 8 * kSampleBytes) {
      return Invalid("a WAV file must hold 16-bit PCM, but this has encoding ", encoding, " with ", bits,
                     " bits");
    }
    if (channels == 0 || frame_bytes != channels * kSampleBytes) {
      return Invalid("the WAV file has ", channels, " channels in frames of ", frame_bytes, " bytes");
    }
    ASSIGN_OR_RETURN(const std::string_view data, FindChunk(file, "data"));
    const int64_t frames = std::ssize(data) / frame_bytes;

    // Missing frames are silent, and missing channels repeat the last.
    ASSIGN_OR_RETURN(audio, context.Zeros(DType::kFloat32, {MergeDims(desired_frames, frames),
                                                            MergeDims(desired_channels, channels)}));
    float* to = audio.mutable_data<float>();
    for (int64_t frame = 0; frame < std::min(frames, audio.dim(0)); ++frame) {
      for (int64_t channel = 0; channel < audio.dim(1); ++channel) {
        const int64_t offset = frame * frame_bytes + std::min(channel, channels - 1) * kSampleBytes;
        *to++ = static_cast<float>(static_cast<int16_t>(ReadLittleEndian(data, offset, kSampleBytes))) /
                kFullScale;
      }
    }
    sample_rate = Tensor::Scalar(static_cast<int32_t>(ReadLittleEndian(format, 4, 4)));
    return absl::OkStatus();
  }
};

struct EncodeWav {
  static absl::StatusOr<Shape> Infer(const Shape& audio, const Shape& sample_rate) {
    RETURN_IF_ERROR(WithRank(audio, 2, "the audio").status());
    return WithRank(sample_rate, 0, "the sample rate");
  }

  static absl::Status Run(Context& context, const Tensor& audio, const Tensor& sample_rate,
                          Tensor& contents) {
    constexpr int64_t kHeaderBytes = 44;
    const int64_t rate = *sample_rate.data<int32_t>(), channels = audio.dim(1),
                  data_bytes = audio.size() * kSampleBytes;
    if (rate <= 0) return Invalid("the sample rate must be positive, but is ", rate);
    if (channels == 0 || channels > UINT16_MAX || kHeaderBytes + data_bytes > UINT32_MAX) {
      return Invalid("audio of shape ", audio.shape(), " does not fit a WAV file");
    }
    RETURN_IF_ERROR(CheckScratch(context, static_cast<double>(data_bytes)));
    std::string& file = *contents.mutable_data<std::string>();
    file.reserve(kHeaderBytes + data_bytes);
    file = "RIFF";
    AppendLittleEndian(kHeaderBytes + data_bytes - 8, 4, file);
    file += "WAVEfmt ";
    AppendLittleEndian(kFormatBytes, 4, file);
    AppendLittleEndian(kPcm, 2, file);
    AppendLittleEndian(channels, 2, file);
    AppendLittleEndian(rate, 4, file);
    AppendLittleEndian(rate * channels * kSampleBytes, 4, file);
    AppendLittleEndian(channels * kSampleBytes, 2, file);
    AppendLittleEndian(8 * kSampleBytes, 2, file);
    file += "data";
    AppendLittleEndian(data_bytes, 4, file);
    for (const float sample : audio.values<float>()) {
      const float level =
          std::isnan(sample) ? 0 : std::clamp(sample * kFullScale, -kFullScale, kFullScale - 1);
      AppendLittleEndian(std::lround(level), kSampleBytes, file);
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterWavOps(OpRegistry& ops) {
  ops.Host<DecodeWav>("DecodeWav", {.slow = true});
  ops.Host<EncodeWav>("EncodeWav", {.slow = true});
}

}  // namespace runnel
