// TensorFlow's header has inline functions on these strings too, so their layout is part of the ABI. The low
// two bits of the first byte are the kind, and the size lies above them: in that byte for a small string, in
// 32 bits for an offset, and in the first word for the others.
#include <cstdlib>
#include <cstring>

#include "capi/c_api.h"

namespace {

enum Kind {
  kSmall,   // The bytes follow the first.
  kLarge,   // Then the capacity, and a pointer from malloc.
  kOffset,  // Then 32 bits that say how far after this struct the bytes start.
  kView,    // Then a pointer that it does not own.
};
constexpr int kKindBits = 2;
constexpr size_t kSmallCapacity = sizeof(TF_TString) - 2;  // Less the first byte and a final zero.

char* PointerIn(const size_t& word) {
  char* pointer = nullptr;
  std::memcpy(&pointer, &word, sizeof pointer);
  return pointer;
}

}  // namespace

void TF_StringInit(TF_TString* text) { *text = {}; }

int TF_StringGetType(const TF_TString* text) { return static_cast<int>(text->words[0] % (1 << kKindBits)); }

size_t TF_StringGetSize(const TF_TString* text) {
  const int kind = TF_StringGetType(text);
  return (text->words[0] & (kind == kSmall    ? UINT8_MAX
                            : kind == kOffset ? UINT32_MAX
                                              : SIZE_MAX)) >>
         kKindBits;
}

size_t TF_StringGetCapacity(const TF_TString* text) {
  const int kind = TF_StringGetType(text);
  return kind == kSmall ? kSmallCapacity : kind == kLarge ? text->words[1] : 0;
}

const char* TF_StringGetDataPointer(const TF_TString* text) {
  const int kind = TF_StringGetType(text);
  if (kind == kLarge || kind == kView) return PointerIn(text->words[kind == kLarge ? 2 : 1]);
  return reinterpret_cast<const char*>(text) + (kind == kSmall ? 1 : text->words[0] >> 32);
}

void TF_StringDealloc(TF_TString* text) {
  if (TF_StringGetType(text) != kLarge) return;
  std::free(PointerIn(text->words[2]));
  *text = {};
}

void TF_StringAssignView(TF_TString* text, const char* bytes, size_t size) {
  TF_StringDealloc(text);
  *text = {{size << kKindBits | kView, reinterpret_cast<size_t>(bytes)}};
}

void TF_StringCopy(TF_TString* text, const char* bytes, size_t size) {
  TF_TString copy = {{size << kKindBits}};
  char* to = reinterpret_cast<char*>(&copy) + 1;
  if (size > kSmallCapacity) {
    to = static_cast<char*>(std::calloc(size + 1, 1));
    if (to == nullptr) std::abort();  // The ABI has no way to say so.
    copy = {{size << kKindBits | kLarge, size, reinterpret_cast<size_t>(to)}};
  }
  if (size > 0) std::memcpy(to, bytes, size);
  TF_StringDealloc(text);
  *text = copy;
}
