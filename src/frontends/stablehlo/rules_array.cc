// The rules that read an operation's attributes, and pass them to array_ops.h.
#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/site.h"
#include "ops/math/fourier.h"

namespace runnel::stablehlo {
namespace {

Array LowerConstant(const Site& site) {
  const Attribute& value = site.Get("value", Attribute::Kind::kTensor);
  const Value constant = site.builder().Const(value.tensor);
  return {constant, AllAxes(constant.rank()), AsSizes(site.module().types[value.type].shape.dims())};
}

Array BroadcastInDim(const Site& site, const Sizes& given) {
  const Axes axes = site.Ints("broadcast_dimensions");
  return site.operand(0).Broadcasted(axes, site.ResultSizes(0, given));
}

Array LowerBroadcastInDim(const Site& site) {
  // Some writers leave open a size that is the operand's.
  const Axes axes = site.Ints("broadcast_dimensions");
  RequireLength(axes.size(), site.operand(0).rank(), "broadcast_dimensions");
  Sizes given(std::max(site.result().shape.rank(), 0), Shape::kUnknown);
  RequireAxes(axes, std::ssize(given), "broadcast_dimensions");
  for (int axis = 0; axis < std::ssize(axes); ++axis) given[axes[axis]] = site.operand(0).size(axis);
  return BroadcastInDim(site, given);
}

Array LowerBroadcast(const Site& site) {
  const Array& x = site.operand(0);
  Sizes sizes = AsSizes(site.Ints("broadcast_sizes"));
  const Axes added = AllAxes(std::ssize(sizes));
  sizes.insert(sizes.end(), x.sizes().begin(), x.sizes().end());
  return x.Broadcasted(OtherAxes(std::ssize(sizes), added), sizes);
}

Array SliceBetween(const Array& x, const Sizes& starts, const Sizes& limits, const Sizes& strides) {
  for (const Sizes* list : {&starts, &limits, &strides})
    RequireLength(list->size(), x.rank(), "a slice's bounds");
  Sizes sizes;
  for (int axis = 0; axis < x.rank(); ++axis)
    sizes.push_back((limits[axis] - starts[axis] + (strides[axis] - 1)) / strides[axis]);
  return Sliced(x, starts, sizes, strides);
}

Array LowerDynamicSlice(const Site& site) {
  const Sizes sizes = AsSizes(site.Ints("slice_sizes"));
  return Sliced(site.operand(0), ClampedStarts(site.operand(0), site.IndicesFrom(1), sizes), sizes);
}

Array LowerDotGeneral(const Site& site) {
  // An einsum ends with a transpose. Multiplying the other way round may spare it.
  int64_t last = kNoAxis;
  const Operation* next = site.next();
  if (next != nullptr && next->name == "transpose" &&
      next->operands == std::vector{site.operation().first_result}) {
    const Attribute* perm = site.module().Find(*next, "permutation");
    if (const Axes order = perm != nullptr ? IntsOf(site.module(), *perm) : Axes(); !order.empty())
      last = order.back();
  }
  const DotAxes axes = {site.Ints("lhs_batching_dimensions"), site.Ints("rhs_batching_dimensions"),
                        site.Ints("lhs_contracting_dimensions"), site.Ints("rhs_contracting_dimensions")};
  return DotGeneral(site.operand(0), site.operand(1), axes, site.result().dtype, last);
}

Array ConvolveWithPadding(const Site& site, Sizes padding) {
  const auto image_axes = [&](std::string_view side) {
    return Chain({site.Int(Cat(side, "_batch_dimension"))}, site.Ints(Cat(side, "_spatial_dimensions")),
                 {site.Int(Cat(side, "_feature_dimension"))});
  };
  Convolution convolution{
      .input = image_axes("input"),
      .output = image_axes("output"),
      .kernel = Chain(site.Ints("kernel_spatial_dimensions"), {site.Int("kernel_input_feature_dimension"),
                                                               site.Int("kernel_output_feature_dimension")}),
      .strides = site.Ints("window_strides"),
      .input_dilations = site.Ints("lhs_dilation"),
      .kernel_dilations = site.Ints("rhs_dilation"),
      .padding = std::move(padding),
      .feature_groups = site.Int("feature_group_count"),
      .batch_groups = site.Int("batch_group_count")};
  const Axes flags = site.Ints("window_reversal");
  for (int64_t axis = 0; axis < std::ssize(flags); ++axis) {
    if (flags[axis] != 0) convolution.reversed.push_back(axis);
  }
  return Convolved(site.operand(0), site.operand(1), convolution, site.result().dtype);
}

Array GatherSlices(const Site& site, const Sizes& slice_sizes) {
  const IndexAxes axes = {site.Ints("offset_dims"),
                          site.Ints("collapsed_slice_dims"),
                          site.IntsOrNone("operand_batching_dims"),
                          site.IntsOrNone("start_indices_batching_dims"),
                          site.Ints("start_index_map"),
                          site.Int("index_vector_dim")};
  return Gathered(site.operand(0), site.operand(1), axes, slice_sizes);
}

Arrays LowerScatter(const Site& site) {
  const size_t count = site.operands().size() / 2;
  const IndexAxes axes = {
      site.Ints("update_window_dims"),           site.Ints("inserted_window_dims"),
      site.IntsOrNone("input_batching_dims"),    site.IntsOrNone("scatter_indices_batching_dims"),
      site.Ints("scatter_dims_to_operand_dims"), site.Int("index_vector_dim")};
  return Scattered(site.Operands(0, count), site.operand(count), site.Operands(count + 1, count), axes,
                   site.Body());
}

Windows WindowsOf(const Site& site) {
  const auto list = [&](std::string_view name) {
    return site.Find(name) != nullptr ? AsSizes(site.Ints(name)) : Sizes(site.operand(0).rank(), 1);
  };
  return {list("window_dimensions"), list("window_strides"), list("base_dilations"), list("window_dilations"),
          AsSizes(site.Ints("padding"))};
}

Array LowerFourier(const Site& site) {
  enum Kind : uint8_t { kForward, kInverse, kFromReal, kToReal };
  const int64_t kind = site.Int("fft_type");
  const Axes lengths = site.Ints("fft_length");
  const int64_t count = std::ssize(lengths);
  Require(kind >= kForward && kind <= kToReal && count >= 1 && count <= site.operand(0).rank() &&
              lengths.back() >= 0,
          "there is no such transform");
  Value x = site.operand(0).Dense();
  if (kind == kFromReal) x = Fourier(FourierKind::kReal, x, -1, lengths.back());
  for (int64_t axis = -count; axis < (kind >= kFromReal ? -1 : 0); ++axis)
    x = Fourier(kind == kInverse || kind == kToReal ? FourierKind::kInverse : FourierKind::kForward, x, axis);
  return Array(kind == kToReal ? Fourier(FourierKind::kRealInverse, x, -1, lengths.back()) : x);
}

}  // namespace

void AddArrayRules(Rules& rules) {
  const auto add = [&](const char* name, Array (*lower)(const Site&)) {
    rules[name] = [lower](const Site& site) { return Arrays{lower(site)}; };
  };
  add("constant", LowerConstant);
  add("iota", [](const Site& site) {
    return Positions(site.builder(), site.result().dtype, site.ResultSizes(), site.Int("iota_dimension"));
  });
  add("dynamic_iota", [](const Site& site) {
    return Positions(site.builder(), site.result().dtype, site.ResultSizes(0, site.SizesIn(0)),
                     site.Int("iota_dimension"));
  });
  // A module runs as the one replica of one partition.
  for (const char* name : {"replica_id", "partition_id"})
    add(name, [](const Site& site) { return Array(IntScalar(site.builder(), 0, DType::kUInt32)); });

  add("get_dimension_size", [](const Site& site) {
    const int64_t axis = site.Int("dimension");
    RequireAxes({axis}, site.operand(0).rank(), "the axis");
    const Size& size = site.operand(0).size(axis);
    Require(size.number() <= std::numeric_limits<int32_t>::max(), "the size ", size.number(),
            " does not fit in int32");
    return Array(size.known() ? IntScalar(site.builder(), size.number(), DType::kInt32)
                              : Cast(size.value(), DType::kInt32));
  });
  add("set_dimension_size", [](const Site& site) {
    RequireAxes({site.Int("dimension")}, site.operand(0).rank(), "the axis");
    return SlicedAlong(site.operand(0), site.Int("dimension"), 0, Size(site.Scalar(1)));
  });
  add("broadcast", LowerBroadcast);
  add("broadcast_in_dim", LowerBroadcastInDim);
  add("dynamic_broadcast_in_dim", [](const Site& site) { return BroadcastInDim(site, site.SizesIn(1)); });
  add("reshape", [](const Site& site) { return site.operand(0).Reshaped(site.ResultSizes()); });
  add("dynamic_reshape",
      [](const Site& site) { return site.operand(0).Reshaped(site.ResultSizes(0, site.SizesIn(1))); });
  add("transpose", [](const Site& site) { return site.operand(0).Transposed(site.Ints("permutation")); });
  add("reverse", [](const Site& site) { return Reversed(site.operand(0), site.Ints("dimensions")); });
  add("concatenate", [](const Site& site) {
    return Concatenated(site.Operands(0, site.operands().size()), site.Int("dimension"));
  });
  add("slice", [](const Site& site) {
    return SliceBetween(site.operand(0), AsSizes(site.Ints("start_indices")),
                        AsSizes(site.Ints("limit_indices")), AsSizes(site.Ints("strides")));
  });
  add("real_dynamic_slice", [](const Site& site) {
    return SliceBetween(site.operand(0), site.SizesIn(1), site.SizesIn(2), site.SizesIn(3));
  });
  add("dynamic_slice", LowerDynamicSlice);
  add("dynamic_update_slice",
      [](const Site& site) { return Updated(site.operand(0), site.operand(1), site.IndicesFrom(2)); });
  add("pad", [](const Site& site) {
    return Padded(site.operand(0), site.Scalar(1),
                  {AsSizes(site.Ints("edge_padding_low")), AsSizes(site.Ints("edge_padding_high")),
                   AsSizes(site.Ints("interior_padding"))});
  });
  add("dynamic_pad", [](const Site& site) {
    return Padded(site.operand(0), site.Scalar(1), {site.SizesIn(2), site.SizesIn(3), site.SizesIn(4)});
  });

  add("dot_general", LowerDotGeneral);
  add("dot", [](const Site& site) {
    return DotGeneral(site.operand(0), site.operand(1), {{}, {}, {site.operand(0).rank() - 1}, {0}},
                      site.result().dtype);
  });
  add("convolution",
      [](const Site& site) { return ConvolveWithPadding(site, AsSizes(site.Ints("padding"))); });
  add("dynamic_conv", [](const Site& site) { return ConvolveWithPadding(site, site.SizesIn(2)); });
  add("fft", LowerFourier);

  add("gather", [](const Site& site) { return GatherSlices(site, AsSizes(site.Ints("slice_sizes"))); });
  add("dynamic_gather", [](const Site& site) { return GatherSlices(site, site.SizesIn(2)); });
  rules["scatter"] = LowerScatter;
  rules["reduce"] = [](const Site& site) {
    const size_t count = site.operands().size() / 2;
    return Reduced(site.Operands(0, count), site.Operands(count, count), site.Ints("dimensions"),
                   site.Body());
  };
  rules["reduce_window"] = [](const Site& site) {
    const size_t count = site.operands().size() / 2;
    return ReducedWindows(site.Operands(0, count), site.Operands(count, count), WindowsOf(site), site.Body());
  };
  add("select_and_scatter", [](const Site& site) {
    return SelectedAndScattered(site.operand(0), site.operand(1), site.operand(2), WindowsOf(site),
                                site.Body(0), site.Body(1));
  });
  rules["sort"] = [](const Site& site) {
    return Sorted(site.Operands(0, site.operands().size()), site.Int("dimension"), site.Body());
  };
  rules["rng_bit_generator"] = [](const Site& site) {
    return RandomBits(site.Int("rng_algorithm"), site.operand(0), site.result(1).dtype, site.ResultSizes(1));
  };
}

}  // namespace runnel::stablehlo
