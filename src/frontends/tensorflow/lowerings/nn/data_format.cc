// Ops that translate axes and lists of sizes from one image layout to another.
#include <algorithm>

#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {
namespace {

struct Formats {
  explicit Formats(const SourceNode& node) : from(node.String("src_format")), to(node.String("dst_format")) {
    Require((from.size() == 4 || from.size() == 5) &&
                std::is_permutation(from.begin(), from.end(), to.begin(), to.end()) &&
                std::all_of(from.begin(), from.end(),
                            [&](char axis) { return from.find(axis) == from.rfind(axis); }),
            "the formats must order the same four or five axes, but are ", from, " and ", to);
  }

  std::string from, to;
};

// Where each axis of `axes` lies in `format`.
Value Positions(Value like, std::string_view axes, std::string_view format) {
  std::vector<int64_t> positions;
  for (const char axis : axes) positions.push_back(static_cast<int64_t>(format.find(axis)));
  return IntsConst(like.builder(), positions, like.dtype());
}

Value IndexInput(const SourceNode& node) {
  const Value x = node.input(0);
  Require(kIndices.contains(x.dtype()), "x must be int32 or int64, but is ", x.dtype());
  return x;
}

Value LowerDimMap(SourceNode& node) {
  const Formats formats(node);
  const Value x = IndexInput(node);
  const Value rank = ScalarLike(x, static_cast<double>(formats.from.size()));
  return Gather(Positions(x, formats.from, formats.to), FloorMod(x, rank));
}

// The rows of x stand for every axis, or for the spatial ones alone.
Value LowerVecPermute(SourceNode& node) {
  Formats formats(node);
  const Value x = IndexInput(node);
  const Shape& shape = x.shape();
  const auto axes = static_cast<int64_t>(formats.from.size());
  Require(shape.rank() == 1 || (shape.rank() == 2 && shape[1] == 2), "x must be [n] or [n,2], but is ",
          shape);
  if (shape[0] == axes - 2) {
    for (std::string* format : {&formats.from, &formats.to}) {
      std::erase_if(*format, [](char axis) { return axis != 'D' && axis != 'H' && axis != 'W'; });
    }
  }
  Require(shape[0] == static_cast<int64_t>(formats.from.size()), "x has ", shape[0],
          " rows, which fits neither all the axes of ", node.String("src_format"), " nor the spatial ones");
  return Gather(x, Positions(x, formats.to, formats.from));
}

}  // namespace

void AddDataFormatLowerings(Lowerings& ops) {
  ops.Lower("DataFormatDimMap", LowerDimMap);
  ops.Lower("DataFormatVecPermute", LowerVecPermute, {.needs = {.shapes = true}});
}

}  // namespace runnel
