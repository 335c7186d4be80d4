// Ops that ask a dataset a question, or read all of it.
#include "core/environment.h"
#include "formats/record_file.h"
#include "graph/define.h"
#include "ops/data/pipeline.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

struct CardinalityOp {
  static absl::StatusOr<Shape> Infer(const Shape& /*handle*/) { return Shape(); }
  static absl::Status Run(Context& context, const Tensor& handle, Tensor& size) {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    *size.mutable_data<int64_t>() = dataset->Size(context).value();
    return absl::OkStatus();
  }
};

struct SingleElement : ElementOutputs {
  static SingleElement Parse(NodeSpec& node) { return {ElementOutputs::Parse(node)}; }

  absl::Status Run(Context& context, const Tensor& handle, Outputs outputs) const {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    Element only;
    RETURN_IF_ERROR(ForEachElement(context, dataset, [&](Element& element) {
      if (!only.empty()) return Invalid("the dataset has more than one element");
      only = std::move(element);
      return absl::OkStatus();
    }));
    return only.empty() ? Invalid("the dataset is empty") : Give(only, outputs);
  }
};

struct ElementAt : ElementOutputs {
  static ElementAt Parse(NodeSpec& node) { return {ElementOutputs::Parse(node)}; }

  absl::Status Run(Context& context, const Tensor& handle, const Tensor& index, Outputs outputs) const {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    ASSIGN_OR_RETURN(const int64_t position, ScalarInt(index, "index"));
    ASSIGN_OR_RETURN(Element element, dataset->At(context, position));
    return Give(element, outputs);
  }
};

struct Reduce : ElementOutputs {
  std::shared_ptr<const Function> function;
  size_t width;

  static Reduce Parse(NodeSpec& node) {
    return {ElementOutputs::Parse(node), FunctionOf(node.Get<SourceFunction>("f"), node.name()),
            node.Get<std::vector<DType>>("Tstate").size()};
  }

  absl::Status Run(Context& context, const Tensor& handle, Inputs rest, Outputs outputs) const {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    Element state(rest.begin(), rest.begin() + static_cast<ptrdiff_t>(width));
    RETURN_IF_ERROR(ForEachElement(context, dataset, [&](Element& element) {
      element.insert(element.begin(), std::make_move_iterator(state.begin()),
                     std::make_move_iterator(state.end()));
      return function->Call(context, element, rest.subspan(width), state);
    }));
    return Give(state, outputs);
  }
};

struct WriteRecords {
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& filename,
                          const Tensor& compression_type) {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    ASSIGN_OR_RETURN(const std::string_view path, ScalarString(filename, "filename"));
    ASSIGN_OR_RETURN(const std::string_view name, ScalarString(compression_type, "compression_type"));
    const std::optional<Compression> compression = CompressionNamed(name);
    if (!compression) return Invalid("compression_type must be '', 'ZLIB' or 'GZIP', but is '", name, "'");
    ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file,
                     context.environment().files().Create(std::string(path)));
    OutputStream stream(std::move(file), *compression);
    const TensorType text = {DType::kString, Shape()};
    RETURN_IF_ERROR(ForEachElement(context, dataset, [&](Element& element) {
      RETURN_IF_ERROR(CheckElement(element, {&text, 1}));
      return WriteTfRecord(stream, *element[0].data<std::string>());
    }));
    return stream.Commit();
  }
};

struct FillTable {
  std::shared_ptr<const Function> import = std::make_shared<Function>(
      Recipe([](Builder& builder, const Values& args) { return builder.Lower("InitializeTableV2", args); }));

  absl::Status Run(Context& context, const Tensor& table, const Tensor& handle) const {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    std::vector<TensorType> types = dataset->types();
    if (types.size() != 2)
      return Invalid("the elements must be keys and values, but have ", types.size(), " components");
    for (TensorType& type : types) type.shape = Shape();
    Element columns[2];
    RETURN_IF_ERROR(ForEachElement(context, dataset, [&](Element& pair) {
      RETURN_IF_ERROR(CheckElement(pair, types));
      for (int i : {0, 1}) columns[i].push_back(std::move(pair[i]));
      return absl::OkStatus();
    }));
    Element args = {table}, nothing;
    for (int i : {0, 1}) {
      ASSIGN_OR_RETURN(args.emplace_back(), columns[i].empty() ? context.Allocate(types[i].dtype, {0})
                                                               : StackTensors(context, columns[i]));
    }
    return import->Call(context, args, {}, nothing);
  }
};

}  // namespace

ElementOutputs ElementOutputs::Parse(NodeSpec& node) { return {DeclaredTypes(node.op(), node)}; }

absl::StatusOr<std::vector<TensorType>> ElementOutputs::Infer(Operands /*inputs*/) const { return types; }

absl::Status ElementOutputs::Give(Element& element, Outputs outputs) const {
  RETURN_IF_ERROR(CheckElement(element, types));
  std::move(element.begin(), element.end(), outputs.begin());
  return absl::OkStatus();
}

void RegisterConsumerOps(OpRegistry& ops) {
  for (const char* name : {"DatasetCardinality", "ExperimentalDatasetCardinality"})
    ops.Host<CardinalityOp>(name);
  // The functions of the dataset's stages may do anything.
  ops.Host<SingleElement>("DatasetToSingleElement", {Effect::kWrites});
  ops.Host<ElementAt>("GetElementAtIndex", {Effect::kWrites});
  ops.Host<Reduce>("ReduceDataset", {Effect::kWrites});
  ops.Host<FillTable>("InitializeTableFromDataset", {Effect::kWrites});
  for (const char* name : {"DatasetToTFRecord", "ExperimentalDatasetToTFRecord"}) {
    ops.Host<WriteRecords>(name, {Effect::kWrites});
  }
}

}  // namespace runnel::data
