// Lets a portable kernel's inner loop use the processor's widest vectors. Each lane rounds as it would alone,
// and nothing is contracted, so the results have the same bits at every width.
#pragma once

namespace runnel {

inline constexpr int kNarrowVectorBytes = 16;

template <class T, int kBytes>
struct WideVector {
  using Type [[gnu::vector_size(kBytes)]] = T;
};

// Of the instruction set that the process is held to.
int WidestVectorBytes();

#ifdef __x86_64__
namespace wide_detail {

template <class Body>
[[gnu::target("avx512f,avx512vl,avx512dq,avx512bw"), gnu::flatten]] void WithAvx512(const Body& body) {
  body.template operator()<64>();
}

template <class Body>
[[gnu::target("avx2"), gnu::flatten]] void WithAvx2(const Body& body) {
  body.template operator()<32>();
}

}  // namespace wide_detail
#endif

// Calls body<bytes>(), which is compiled for vectors of that size together with all that it calls. `bytes` is
// the narrow size or the widest. Functions must pass these vectors by reference, or inside a struct.
template <class Body>
void WithVectorsOf([[maybe_unused]] int bytes, const Body& body) {
#ifdef __x86_64__
  if (bytes == 64) return wide_detail::WithAvx512(body);
  if (bytes == 32) return wide_detail::WithAvx2(body);
#endif
  body.template operator()<kNarrowVectorBytes>();
}

}  // namespace runnel
