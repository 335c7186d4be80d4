// The tokenizer of BERT's uncased models.
#pragma once

#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <array>
#include <istream>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

class WordPiece {
 public:
  // `vocabulary` has one piece a line. Nothing, if it lacks the special ones.
  static std::optional<WordPiece> Read(std::istream& vocabulary) {
    WordPiece tokenizer;
    int32_t id = 0;
    for (std::string piece; std::getline(vocabulary, piece); ++id) {
      if (piece.ends_with('\r')) piece.pop_back();
      tokenizer.ids_.emplace(piece, id);
    }
    for (const char* special : {"[CLS]", "[SEP]", "[UNK]"}) {
      if (!tokenizer.ids_.contains(special)) return std::nullopt;
    }
    return tokenizer;
  }

  // At most `limit` ids, with the marks of the start and the end.
  std::vector<int32_t> Encode(const std::string& utf8, size_t limit) const {
    std::vector<int32_t> ids = {ids_.at("[CLS]")};
    for (const icu::UnicodeString& word : Words(utf8)) AddPieces(word, ids);
    ids.resize(std::min(ids.size(), limit - 1));
    ids.push_back(ids_.at("[SEP]"));
    return ids;
  }

 private:
  // Punctuation and Chinese characters are words by themselves.
  static bool StandsAlone(UChar32 letter) {
    constexpr std::array kChinese = {UBLOCK_CJK_UNIFIED_IDEOGRAPHS,
                                     UBLOCK_CJK_UNIFIED_IDEOGRAPHS_EXTENSION_A,
                                     UBLOCK_CJK_UNIFIED_IDEOGRAPHS_EXTENSION_B,
                                     UBLOCK_CJK_UNIFIED_IDEOGRAPHS_EXTENSION_C,
                                     UBLOCK_CJK_UNIFIED_IDEOGRAPHS_EXTENSION_D,
                                     UBLOCK_CJK_UNIFIED_IDEOGRAPHS_EXTENSION_E,
                                     UBLOCK_CJK_COMPATIBILITY_IDEOGRAPHS,
                                     UBLOCK_CJK_COMPATIBILITY_IDEOGRAPHS_SUPPLEMENT};
    if (letter < 128) return u_isalnum(letter) == 0;
    return u_ispunct(letter) != 0 || std::count(kChinese.begin(), kChinese.end(), ublock_getCode(letter)) > 0;
  }

  // In lower case, without accents or control characters.
  static std::vector<icu::UnicodeString> Words(const std::string& utf8) {
    UErrorCode error = U_ZERO_ERROR;
    const icu::UnicodeString text =
        icu::Normalizer2::getNFDInstance(error)->normalize(icu::UnicodeString::fromUTF8(utf8), error);
    std::vector<icu::UnicodeString> words(1);
    for (int32_t at = 0; at < text.length(); at = text.moveIndex32(at, 1)) {
      const UChar32 letter = u_tolower(text.char32At(at));
      const bool is_dropped = (U_GET_GC_MASK(letter) & (U_GC_MN_MASK | U_GC_C_MASK)) != 0 || letter == 0xFFFD;
      if (u_isUWhiteSpace(letter) != 0) {
        words.emplace_back();
      } else if (!is_dropped && StandsAlone(letter)) {
        words.emplace_back(letter);
        words.emplace_back();
      } else if (!is_dropped) {
        words.back().append(letter);
      }
    }
    return words;
  }

  // The longest piece that fits, again and again. A word that cannot be spelled so is unknown as a whole.
  void AddPieces(const icu::UnicodeString& word, std::vector<int32_t>& ids) const {
    constexpr int kLongestWord = 100;
    if (word.countChar32() > kLongestWord) return ids.push_back(ids_.at("[UNK]"));
    const size_t before = ids.size();
    for (int32_t start = 0, end = word.length(); start < word.length();) {
      std::string piece = start > 0 ? "##" : "";
      word.tempSubStringBetween(start, end).toUTF8String(piece);
      if (const auto found = ids_.find(piece); found != ids_.end()) {
        ids.push_back(found->second);
        start = std::exchange(end, word.length());
      } else if (end = word.moveIndex32(end, -1); end == start) {
        ids.resize(before);
        return ids.push_back(ids_.at("[UNK]"));
      }
    }
  }

  std::unordered_map<std::string, int32_t> ids_;
};
