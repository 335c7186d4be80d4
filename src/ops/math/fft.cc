// Stockham's algorithm, which needs no reordering, and Bluestein's for lengths with a large prime factor.
// Each vector lane holds another line, so every stage vectorises whatever its radix and stride.
#include "ops/math/fft.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numbers>
#include <utility>

#include "core/allocator.h"
#include "core/dtypes.h"
#include "core/parallel.h"
#include "core/wide_vectors.h"

namespace runnel {
namespace {

constexpr int kLargestRadix = 31;

template <class T, int kBytes>
struct Lanes {
  static constexpr int kCount = kBytes / sizeof(T);
  using Vector = typename WideVector<T, kBytes>::Type;
  Vector re;
  Vector im;

  Lanes operator+(const Lanes& other) const { return {re + other.re, im + other.im}; }
  Lanes operator-(const Lanes& other) const { return {re - other.re, im - other.im}; }
  Lanes operator*(std::complex<T> w) const {
    return {re * w.real() - im * w.imag(), re * w.imag() + im * w.real()};
  }
  Lanes operator*(T scale) const { return {re * scale, im * scale}; }
  Lanes Conjugate() const { return {re, -im}; }
  Lanes OverI() const { return {im, -re}; }
};

// exp(-2 pi i * numerator(k) / denominator) for each k below `count`.
template <class T>
absl::StatusOr<Tensor> Roots(Context& context, int64_t count, int64_t denominator,
                             FunctionRef<int64_t(int64_t)> numerator) {
  ASSIGN_OR_RETURN(Tensor roots, context.Allocate(kDTypeOf<std::complex<T>>, {count}));
  const double step = -2 * std::numbers::pi / static_cast<double>(denominator);
  context.ParallelFor(count, 30, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      roots.mutable_data<std::complex<T>>()[k] =
          std::complex<T>(std::polar(1.0, step * static_cast<double>(numerator(k))));
    }
  });
  return roots;
}

absl::StatusOr<Tensor> AllocateLanes(Context& context, int64_t count, int64_t vector_bytes) {
  return context.Allocate(DType::kUInt8,
                          {std::max<int64_t>(count * 2 * vector_bytes, Allocator::kAlignedSize)});
}

// As many vectors as each has lanes.
template <class L>
struct Square {
  static constexpr int kSide = L::kCount;

  // Interleaving the two halves, once for each bit of an index, swaps rows and columns.
  void Transpose() {
#pragma GCC unroll 4
    for (int bit = 1; bit < kSide; bit *= 2) Interleave(std::make_index_sequence<kSide>());
  }

  template <size_t... kLane>
  void Interleave(std::index_sequence<kLane...> /*lanes*/) {
    const Square from = *this;
#pragma GCC unroll 8
    for (ptrdiff_t i = 0; i < kSide / 2; ++i) {
      const auto &a = from.rows[i], &b = from.rows[i + kSide / 2];
      rows[2 * i] = __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kSide)...);
      rows[2 * i + 1] = __builtin_shufflevector(a, b, (kSide / 2 + kLane / 2 + kLane % 2 * kSide)...);
    }
  }

  typename L::Vector rows[kSide];
};

// to[j * to_stride + i] = from[i * from_stride + j]. Each side is a square's or more, and a ragged one ends
// in a square that overlaps the one before.
template <class L, class T>
void TransposeNumbers(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                      int64_t to_stride) {
  for (int64_t i = 0; i < rows; i += L::kCount) {
    for (int64_t j = 0; j < columns; j += L::kCount) {
      const int64_t row = std::min(i, rows - L::kCount), column = std::min(j, columns - L::kCount);
      Square<L> square;
#pragma GCC unroll 16
      for (int k = 0; k < L::kCount; ++k)
        std::memcpy(&square.rows[k], from + (row + k) * from_stride + column, sizeof(square.rows[k]));
      square.Transpose();
#pragma GCC unroll 16
      for (int k = 0; k < L::kCount; ++k)
        std::memcpy(to + (column + k) * to_stride + row, &square.rows[k], sizeof(square.rows[k]));
    }
  }
}

// Empty unless every prime factor is a radix.
Dims Radices(int64_t length) {
  Dims radices = {};
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int radix = 2; radix <= kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? radices : Dims();
}

// The forward transform of complex numbers.
template <class T>
class ComplexTransform {
 public:
  using Complex = std::complex<T>;

  absl::Status Prepare(Context& context, int64_t length) {
    length_ = length;
    const bool direct = length == 1 || !Radices(length).empty();
    padded_ = direct ? length : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
    radices_ = Radices(padded_);
    ASSIGN_OR_RETURN(roots_, Roots<T>(context, padded_, padded_, [](int64_t k) { return k; }));
    return direct ? absl::OkStatus() : PrepareChirp(context);
  }

  // Of the two buffers that Run takes.
  int64_t buffer_size() const { return padded_; }

  // Overwrites both buffers, and returns the one that holds the result.
  template <class L>
  L* Run(L* x, L* spare) const {
    if (padded_ == length_) return Stages(x, spare);
    const auto* chirp = chirp_.data<Complex>();
    for (int64_t k = 0; k < length_; ++k) x[k] = x[k] * chirp[k];
    std::fill(x + length_, x + padded_, L{});
    if (Stages(x, spare) != x) std::swap(x, spare);
    for (int64_t k = 0; k < padded_; ++k) x[k] = (x[k] * filter_.data<Complex>()[k]).Conjugate();
    x = Stages(x, spare);
    for (int64_t k = 0; k < length_; ++k) x[k] = x[k].Conjugate() * chirp[k];
    return x;
  }

 private:
  // Bluestein's identity makes the transform a convolution with a chirp, whose spectrum is `filter_`.
  absl::Status PrepareChirp(Context& context) {
    using L = Lanes<T, kNarrowVectorBytes>;
    ASSIGN_OR_RETURN(
        chirp_, Roots<T>(context, length_, 2 * length_, [&](int64_t k) { return k * k % (2 * length_); }));
    ASSIGN_OR_RETURN(filter_, context.Allocate(kDTypeOf<Complex>, {padded_}));
    ASSIGN_OR_RETURN(Tensor scratch, AllocateLanes(context, 2 * padded_, kNarrowVectorBytes));
    auto* x = scratch.mutable_data<L>();
    std::fill_n(x, padded_, L{});
    for (int64_t k = 0; k < length_; ++k) {
      x[k].re[0] = chirp_.data<Complex>()[k].real();
      x[k].im[0] = -chirp_.data<Complex>()[k].imag();
      x[(padded_ - k) % padded_] = x[k];
    }
    x = Stages(x, x + padded_);
    for (int64_t k = 0; k < padded_; ++k) {
      filter_.mutable_data<Complex>()[k] = Complex(x[k].re[0], x[k].im[0]) / static_cast<T>(padded_);
    }
    return absl::OkStatus();
  }

  template <class L>
  L* Stages(L* x, L* y) const {
    int64_t stride = 1;
    for (const int64_t radix : radices_) {
      const int64_t gap = padded_ / radix;
      for (int64_t start = 0; start < gap; start += stride) {
        if (radix == 4) {
          Butterflies4(x + start, gap, y + 4 * start, stride, start);
        } else if (radix == 2) {
          Butterflies2(x + start, gap, y + 2 * start, stride, start);
        } else {
          OddButterflies(radix, x + start, gap, y + radix * start, stride, start);
        }
      }
      stride *= radix;
      std::swap(x, y);
    }
    return x;
  }

  // Each does `stride` butterflies, whose inputs are `gap` apart, and turns output j by root j * turn.
  template <class L>
  void Butterflies2(const L* x, int64_t gap, L* y, int64_t stride, int64_t turn) const {
    const Complex w = roots_.data<Complex>()[turn];
    for (int64_t q = 0; q < stride; ++q) {
      y[q] = x[q] + x[q + gap];
      y[q + stride] = (x[q] - x[q + gap]) * w;
    }
  }

  template <class L>
  void Butterflies4(const L* x, int64_t gap, L* y, int64_t stride, int64_t turn) const {
    const auto* roots = roots_.data<Complex>();
    const std::array<Complex, 3> w = {roots[turn], roots[2 * turn], roots[3 * turn]};
    for (int64_t q = 0; q < stride; ++q) {
      const L even_sum = x[q] + x[q + 2 * gap];
      const L even_difference = x[q] - x[q + 2 * gap];
      const L odd_sum = x[q + gap] + x[q + 3 * gap];
      const L odd_difference = (x[q + gap] - x[q + 3 * gap]).OverI();
      y[q] = even_sum + odd_sum;
      y[q + stride] = (even_difference + odd_difference) * w[0];
      y[q + 2 * stride] = (even_sum - odd_sum) * w[1];
      y[q + 3 * stride] = (even_difference - odd_difference) * w[2];
    }
  }

  // Outputs j and radix - j share their sums of cosines and of sines.
  template <class L>
  void OddButterflies(int64_t radix, const L* x, int64_t gap, L* y, int64_t stride, int64_t turn) const {
    const auto* roots = roots_.data<Complex>();
    std::array<L, kLargestRadix / 2 + 1> sums;
    std::array<L, kLargestRadix / 2 + 1> differences;
    for (int64_t q = 0; q < stride; ++q) {
      L total = x[q];
      for (int64_t k = 1; 2 * k < radix; ++k) {
        sums[k] = x[q + k * gap] + x[q + (radix - k) * gap];
        differences[k] = x[q + k * gap] - x[q + (radix - k) * gap];
        total = total + sums[k];
      }
      y[q] = total;
      for (int64_t j = 1; 2 * j < radix; ++j) {
        L cosines = x[q];
        L sines = {};
        for (int64_t k = 1, jk = j; 2 * k < radix; ++k, jk += jk + j < radix ? j : j - radix) {
          cosines = cosines + sums[k] * roots[jk * gap].real();
          sines = sines + differences[k] * roots[jk * gap].imag();
        }
        y[q + j * stride] = (cosines - sines.OverI()) * roots[j * turn];
        y[q + (radix - j) * stride] = (cosines + sines.OverI()) * roots[(radix - j) * turn];
      }
    }
  }

  int64_t length_ = 0;
  int64_t padded_ = 0;
  Dims radices_;
  Tensor roots_;
  Tensor chirp_;
  Tensor filter_;
};

template <class T>
class Plan final : public FourierPlan {
 public:
  Plan(FourierKind kind, int64_t length)
      : kind_(kind), length_(length), packs_pairs_(kind == FourierKind::kReal && length % 2 == 0) {}

  absl::Status Prepare(Context& context) {
    if (!packs_pairs_) return transform_.Prepare(context, length_);
    ASSIGN_OR_RETURN(pair_roots_, Roots<T>(context, length_ / 2 + 1, length_, [](int64_t k) { return k; }));
    return transform_.Prepare(context, length_ / 2);
  }

  absl::Status Run(Context& context, const Tensor& x, const Lines& from, Tensor& out,
                   const Lines& to) const override {
    // Wide vectors need enough lines to fill them, and buffers that stay in the second-level cache.
    constexpr int64_t kLongestWide = 4096;
    const int64_t size = transform_.buffer_size() + 1;
    int bytes = WidestVectorBytes();
    if (from.count() < bytes / static_cast<int>(sizeof(T)) || size > kLongestWide) bytes = kNarrowVectorBytes;
    const int64_t lanes = bytes / static_cast<int>(sizeof(T));
    const auto run = [&](int64_t begin, int64_t end) -> absl::Status {
      ASSIGN_OR_RETURN(Tensor scratch, AllocateLanes(context, 2 * size, bytes));
      std::byte* const buffer = scratch.mutable_data<std::byte>();
      for (int64_t group = begin; group < end; ++group) {
        RETURN_IF_ERROR(context.CheckInterrupt());
        WithVectorsOf(bytes, [&]<int kBytes>() {
          RunLines(x, from, out, to, group * lanes, reinterpret_cast<Lanes<T, kBytes>*>(buffer));
        });
      }
      return absl::OkStatus();
    };
    return TryParallelFor(context, CeilDiv(from.count(), lanes), 15.0 * static_cast<double>(size), run);
  }

 private:
  // One line for each lane. Where both parts of each number lie in a line's order, all lanes move at once.
  template <class L>
  void RunLines(const Tensor& x, const Lines& from, Tensor& out, const Lines& to, int64_t line,
                L* buffer) const {
    const bool are_whole = from.inner == 1 && line + L::kCount <= from.count() && length_ >= L::kCount;
    if (are_whole && (kind_ != FourierKind::kReal || packs_pairs_)) {
      const int64_t stride = kind_ == FourierKind::kReal ? from.length : 2 * from.length;
      TransposeNumbers<L>(reinterpret_cast<const T*>(x.data<std::byte>()) + line * stride, stride, L::kCount,
                          2 * InputCount(), reinterpret_cast<T*>(buffer), L::kCount);
    } else {
      // Lanes past the last line repeat it.
      for (int lane = 0; lane < L::kCount; ++lane)
        Load(x, from.First(std::min(line + lane, from.count() - 1)), from.inner, lane, buffer);
    }
    const L* result = Transform(buffer, buffer + transform_.buffer_size() + 1);
    if (are_whole && kind_ != FourierKind::kRealInverse) {
      TransposeNumbers<L>(reinterpret_cast<const T*>(result), L::kCount, 2 * to.length, L::kCount,
                          reinterpret_cast<T*>(out.mutable_data<std::byte>()) + line * 2 * to.length,
                          2 * to.length);
    } else {
      for (int lane = 0; lane < L::kCount && line + lane < to.count(); ++lane)
        Store(result, lane, out, to.First(line + lane), to);
    }
  }

  // The complex numbers that a line fills.
  int64_t InputCount() const {
    return packs_pairs_ ? length_ / 2 : kind_ == FourierKind::kRealInverse ? length_ / 2 + 1 : length_;
  }

  template <class L>
  void Load(const Tensor& x, int64_t first, int64_t step, int lane, L* buffer) const {
    const int64_t count = InputCount();
    if (kind_ == FourierKind::kReal) {
      const T* line = x.data<T>() + first;
      for (int64_t k = 0; k < count; ++k) {
        buffer[k].re[lane] = line[(packs_pairs_ ? 2 * k : k) * step];
        buffer[k].im[lane] = packs_pairs_ ? line[(2 * k + 1) * step] : 0;
      }
      return;
    }
    const std::complex<T>* line = x.data<std::complex<T>>() + first;
    for (int64_t k = 0; k < count; ++k) {
      buffer[k].re[lane] = line[k * step].real();
      buffer[k].im[lane] = line[k * step].imag();
    }
  }

  template <class L>
  const L* Transform(L* x, L* spare) const {
    const bool inverse = kind_ == FourierKind::kInverse || kind_ == FourierKind::kRealInverse;
    if (kind_ == FourierKind::kRealInverse) {
      for (int64_t k = 1; 2 * k < length_; ++k) x[length_ - k] = x[k].Conjugate();
    }
    // The inverse is the forward transform between two conjugations.
    for (int64_t k = 0; inverse && k < length_; ++k) x[k] = x[k].Conjugate();
    if (transform_.Run(x, spare) != x) std::swap(x, spare);
    for (int64_t k = 0; inverse && k < length_; ++k) x[k] = x[k].Conjugate() * (1 / static_cast<T>(length_));
    if (!packs_pairs_) return x;

    // The even samples went in as real parts and the odd ones as imaginary parts; symmetry separates them.
    const int64_t half = length_ / 2;
    x[half] = x[0];
    for (int64_t k = 0; k <= half; ++k) {
      const L mirrored = x[half - k].Conjugate();
      spare[k] =
          (x[k] + mirrored + (x[k] - mirrored).OverI() * pair_roots_.data<std::complex<T>>()[k]) * T(0.5);
    }
    spare[half].im = spare[0].im = typename L::Vector{};
    return spare;
  }

  template <class L>
  void Store(const L* result, int lane, Tensor& out, int64_t first, const Lines& to) const {
    if (kind_ == FourierKind::kRealInverse) {
      T* line = out.mutable_data<T>() + first;
      for (int64_t k = 0; k < to.length; ++k) line[k * to.inner] = result[k].re[lane];
    } else {
      std::complex<T>* line = out.mutable_data<std::complex<T>>() + first;
      for (int64_t k = 0; k < to.length; ++k) line[k * to.inner] = {result[k].re[lane], result[k].im[lane]};
    }
  }

  const FourierKind kind_;
  const int64_t length_;
  const bool packs_pairs_;
  ComplexTransform<T> transform_;
  Tensor pair_roots_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const FourierPlan>> FourierPlan::Make(Context& context, FourierKind kind,
                                                                     DType precision, int64_t length) {
  if (length > INT32_MAX) return Invalid("a transform of length ", length, " is too long");
  std::shared_ptr<const FourierPlan> result;
  RETURN_IF_ERROR(Dispatch<kFloating>(precision, [&]<class T>() {
    const auto plan = std::make_shared<Plan<T>>(kind, length);
    result = plan;
    return plan->Prepare(context);
  }));
  return result;
}

}  // namespace runnel
