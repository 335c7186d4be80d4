// Branches, loops, checks, bounded lists and collectives.
#include <algorithm>

#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

// A blank list becomes zeros once its items' shape is known.
Value Materialized(Emitter& emit, const Value& value, const TensorType& type) {
  Need(type.shape.is_static(), "the shape of a list's items is not known");
  Need(value.name.empty() || value.type() == type, "a value's shape changes");
  return value.name.empty() ? emit.Fill(0, type) : value;
}

// The values as the node's outputs hold them, then the variables that it writes, and then the failure.
Values Yield(const Site& site, const Values& values) {
  Values yielded;
  for (size_t i = 0; i < site.node.outputs.size(); ++i)
    yielded.push_back(Materialized(site.emit, values[i], BufferType(site.node.outputs[i])));
  for (const Value& handle : WrittenVariables(site)) yielded.push_back(site.emit.Read(handle));
  yielded.push_back(site.emit.failure);
  return yielded;
}

std::vector<TensorType> YieldedTypes(const Site& site) {
  std::vector<TensorType> types;
  for (const TensorType& output : site.node.outputs) types.push_back(BufferType(output));
  for (const Value& handle : WrittenVariables(site)) types.push_back(*site.emit.HandleType(handle).contents);
  types.push_back(site.emit.failure.type());
  return types;
}

// The reverse of Yield.
Values Resume(const Site& site, Values yielded) {
  size_t next = site.node.outputs.size();
  for (const Value& handle : WrittenVariables(site)) site.emit.Write(handle, yielded[next++]);
  site.emit.failure = yielded[next];
  yielded.resize(site.node.outputs.size());
  return yielded;
}

Values Branch(const Site& site) {
  Need(site[0].rank() == 0, "its condition is not a scalar");
  const Values args(site.inputs.begin() + 1, site.inputs.end());
  std::vector<std::string> regions;
  for (const auto& body : site.node.bodies) {
    regions.push_back(
        site.emit.Region({}, [&](const Values&) { return Yield(site, LowerBody(site.emit, *body, args)); }));
  }
  return Resume(site, site.emit.Multi(site.node.op == OpId::kIf ? "if" : "case", {site[0]},
                                      YieldedTypes(site), "", regions));
}

// A condition's region can give nothing but its answer, so the step works it out, and a failed check ends the
// loop.
Values While(const Site& site) {
  Emitter& emit = site.emit;
  const auto run = [&](int body, Values carried) {
    carried.insert(carried.end(), site.inputs.begin() + std::ssize(carried), site.inputs.end());
    return LowerBody(emit, *site.node.bodies[body], carried);
  };
  const auto state_of = [&](const Values& values) {
    Values state = Yield(site, values);
    const Value goes_on = run(0, Resume(site, state)).front();
    Need(goes_on.rank() == 0, "its condition is not a scalar");
    state = Yield(site, state);  // The condition may have checked or written something.
    state.push_back(emit.Map("and", {goes_on, emit.Compare("EQ", emit.failure, emit.Like(emit.failure, 0))}));
    return state;
  };
  const Values initial = state_of(site.inputs);
  std::vector<TensorType> types = YieldedTypes(site);
  types.push_back({DType::kBool, {}});
  const std::string condition = emit.Region(types, [](const Values& state) { return Values{state.back()}; });
  const std::string step =
      emit.Region(types, [&](const Values& state) { return state_of(run(1, Resume(site, state))); });
  return Resume(site, emit.Multi("while", initial, types, "", {condition, step}));
}

Values Check(const Site& site) {
  const bool is_assert = site.node.op == OpId::kAssert;
  Need(!is_assert || (site[0].rank() <= 1 && site[0].shape.num_elements() == 1),
       "its condition is not a scalar");
  site.Check(site[0], is_assert ? "assertion failed" : site.As<op::Check>().message);
  return {};
}

Shape WithFirstAxis(int64_t size, const Shape& item) {
  Shape shape = {size};
  for (const int64_t each : item) shape.push_back(each);
  return shape;
}

bool Fits(const Shape& shape, const Shape& declared) {
  return !declared.has_rank() ||
         std::equal(shape.begin(), shape.end(), declared.begin(), declared.end(),
                    [](int64_t size, int64_t wanted) { return wanted == Shape::kUnknown || size == wanted; });
}

// Input 0 as the buffer of a list of such items.
Value ListOf(const Site& site, DType dtype, const Shape& item) {
  const Value& list = site[0];
  Need(list.rank() > 0 && list.dtype == dtype, "its list holds other items");
  const Shape shape = WithFirstAxis(list.shape[0], item);
  Need(Fits(shape, list.shape), "its list holds other items");
  return Materialized(site.emit, list, {dtype, shape});
}

Values ItemBegin(const Site& site, const Value& list) {
  Need(site[1].rank() == 0 && list.shape[0] > 0, "its index does not fit its list");
  Values begin(list.rank(), site.emit.Fill(0, {DType::kInt32, {}}));
  begin[0] = site.CheckedIndex(site[1], list.shape[0]);
  return begin;
}

Value ListReserve(const Site& site) {
  site.ConstantInts(0);
  Need(site.ConstantInts(1).size() == 1 && site[1].rank() == 0, "its length is not a scalar");
  const TensorType buffer = BufferType(site.result());
  return buffer.shape.is_static() ? site.emit.Fill(0, buffer) : Value{"", buffer.dtype, buffer.shape};
}

Value ListFromTensor(const Site& site) {
  site.ConstantInts(1);
  return site[0];
}

Value ListGetItem(const Site& site) {
  site.ConstantInts(2);
  const Shape& item = site.result().shape;
  const Value list = ListOf(site, site.result().dtype, item);
  return site.emit.Reshape(ReadBox(site.emit, list, ItemBegin(site, list), WithFirstAxis(1, item)), item);
}

Value ListSetItem(const Site& site) {
  const Value& item = site[2];
  const Value list = ListOf(site, item.dtype, item.shape);
  return WriteBox(site.emit, list, ItemBegin(site, list),
                  site.emit.Reshape(item, WithFirstAxis(1, item.shape)));
}

Value ListStack(const Site& site) {
  site.ConstantInts(1);
  return ListOf(site, site.result().dtype, Shape(site.result().shape.dims().subspan(1)));
}

std::string Members(const Site& site) {
  const auto& members = *MembersOf(site.node);
  return Matrix(members.values<int64_t>(), members.dim(1));
}

Value ReplicaSum(const Site& site) {
  return site.emit.Op("all_reduce", site.inputs, site.result(), Cat("replica_groups = ", Members(site)),
                      {site.emit.Combiner("add", site[0].dtype)});
}

Value ReplicaExchange(const Site& site) {
  const int rank = site[0].rank();
  return site.emit.Op(
      "all_to_all", site.inputs, site.result(),
      Cat("split_dimension = ", Resolved(site.As<op::ReplicaExchange>().split_axis, rank),
          " : i64, concat_dimension = ", Resolved(site.As<op::ReplicaExchange>().concat_axis, rank),
          " : i64, split_count = ", site.As<op::ReplicaExchange>().groups.dim(1),
          " : i64, replica_groups = ", Members(site)));
}

Value ReplicaPermute(const Site& site) {
  return site.emit.Op("collective_permute", site.inputs, site.result(),
                      Cat("source_target_pairs = ", Members(site)));
}

}  // namespace

const Tensor* MembersOf(const Node& node) {
  if (const auto* sum = node.As<op::ReplicaSum>()) return &sum->groups;
  if (const auto* exchange = node.As<op::ReplicaExchange>()) return &exchange->groups;
  const auto* permute = node.As<op::ReplicaPermute>();
  return permute == nullptr ? nullptr : &permute->pairs;
}

void AddControlRules(Rules& rules) {
  rules.Add(OpId::kIf, Branch).runs_when_empty = true;
  rules.Add(OpId::kCase, Branch).runs_when_empty = true;
  rules.Add(OpId::kWhile, While).runs_when_empty = true;
  rules.Add(OpId::kCheck, Check);
  rules.Add(OpId::kAssert, Check);
  rules.Add(OpId::kKeep, [](const Site& /*site*/) { return Values(); });

  rules.Add(OpId::kListReserve, ListReserve, kDeviceTypes, {0, 1});
  rules.Add(OpId::kListFromTensor, ListFromTensor, kDeviceTypes, {1});
  rules.Add(OpId::kListGetItem, ListGetItem, kDeviceTypes, {2}).runs_when_empty = true;
  rules.Add(OpId::kListSetItem, ListSetItem);
  rules.Add(OpId::kListStack, ListStack, kDeviceTypes, {1}).runs_when_empty = true;

  // A module's parameters and results do the work of these two, so the rules only say what they take.
  rules.Add(OpId::kReplicatedInput, [](const Site& site) { return site[0]; });
  rules
      .Add(OpId::kReplicatedOutput,
           [](const Site& site) { return Values(site.node.outputs.size(), site[0]); })
      .runs_when_empty = true;
  rules.Add(OpId::kReplicaSum, ReplicaSum);
  rules.Add(OpId::kReplicaExchange, ReplicaExchange);
  rules.Add(OpId::kReplicaPermute, ReplicaPermute);
}

}  // namespace runnel::tpu
