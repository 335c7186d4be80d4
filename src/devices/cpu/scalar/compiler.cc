// Finds scalar nodes, and compiles them for the register machine.
#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "devices/cpu/scalar/machine.h"
#include "devices/cpu/scalar/matchers.h"
#include "devices/cpu/vector/groups.h"

namespace runnel::cpu {
namespace scalar {
namespace {

bool FitsRegister(const TensorType& type) {
  return kRegisterTypes.contains(type.dtype) && type.shape.num_elements() == 1;
}

bool IsControl(const Node& node) {
  return node.op == OpId::kIf || node.op == OpId::kCase || node.op == OpId::kWhile;
}

bool AllFit(const Graph& graph, std::span<const Edge> edges) {
  return std::all_of(edges.begin(), edges.end(), [&](Edge edge) { return FitsRegister(graph.type(edge)); });
}

Implementation ImplementationOf(const Graph& graph, const Node& node) {
  if (node.inputs.empty() || node.outputs.size() != 1 || !AllFit(graph, node.inputs)) return {};
  return FindImplementation(node.op.id(), graph.type(node.inputs.back()).dtype, node.outputs[0].dtype);
}

bool IsScalarBody(const Graph& body);

// Whether the machine runs the node by itself.
bool IsScalar(const Graph& graph, const Node& node) {
  if (!std::all_of(node.outputs.begin(), node.outputs.end(), FitsRegister)) return false;
  if (!IsControl(node)) return ImplementationOf(graph, node).compute != nullptr;
  // A choice of another rank is an error, which the executor reports.
  const Graph& first = *node.bodies[0];
  const TensorType& choice =
      node.op == OpId::kWhile ? first.type(first.results[0]) : graph.type(node.inputs[0]);
  return choice.shape.rank() == 0 && AllFit(graph, node.inputs) &&
         std::all_of(node.bodies.begin(), node.bodies.end(),
                     [](const auto& body) { return IsScalarBody(*body); });
}

// A call to a portable kernel costs what it does in the executor, so one such node need not lose a whole
// loop.
bool IsCallable(const Graph& graph, const Node& node) {
  const auto is_readable = [&](Edge edge) {
    return FitsRegister(graph.type(edge)) || graph.constant(edge) != nullptr;
  };
  return node.kernel != nullptr && std::all_of(node.inputs.begin(), node.inputs.end(), is_readable) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), FitsRegister);
}

bool IsScalarBody(const Graph& body) {
  const auto fits = [&](const Node& node) {
    return node.op == OpId::kConst || IsCallable(body, node) || IsScalar(body, node);
  };
  return AllFit(body, body.results) &&
         std::all_of(body.nodes.begin() + body.arg_count, body.nodes.end(), fits);
}

// The registers of one graph's values.
struct Scope {
  Scope(const Graph& source, std::span<const int> args) : graph(source) {
    for (int arg = 0; arg < std::ssize(args); ++arg) registers[KeyOf({arg, 0})] = args[arg];
  }

  const Graph& graph;
  std::unordered_map<int64_t, int> registers;
};

// A body's nodes, with those that only give results last, when the old values that they replace are done
// with.
std::vector<int> OrderOf(const Graph& body) {
  std::vector<bool> is_read(body.nodes.size());
  for (const Node& node : body.nodes) {
    for (Edge input : node.inputs) is_read[input.node] = true;
  }
  std::vector<int> order(body.nodes.size() - body.arg_count);
  std::iota(order.begin(), order.end(), body.arg_count);
  std::erase_if(order, [&](int id) { return body.nodes[id].op == OpId::kConst; });
  std::stable_partition(order.begin(), order.end(), [&](int id) { return is_read[id]; });
  return order;
}

bool IsShort(const Graph& body) {
  constexpr int kMostNodes = 16;
  return std::ssize(body.nodes) - body.arg_count <= kMostNodes &&
         std::none_of(body.nodes.begin(), body.nodes.end(), IsControl);
}

class Compiler {
 public:
  // Sets the inputs and the kernel of a cluster that has its nodes and outputs.
  static void Compile(const Graph& graph, Cluster& cluster) {
    Compiler compiler;
    Scope scope(graph, {});
    for (int id : cluster.nodes) {
      for (Edge input : graph.nodes[id].inputs) {
        if (scope.registers.contains(KeyOf(input)) || graph.constant(input) != nullptr) continue;
        cluster.inputs.push_back(input);
        compiler.code_.inputs.push_back(compiler.PortOf(scope, input));
      }
      compiler.EmitNode(scope, id);
    }
    for (Edge output : cluster.outputs) compiler.code_.outputs.push_back(compiler.PortOf(scope, output));
    compiler.Emit({Stop});
    cluster.kernel = MakeKernel(std::move(compiler.code_));
  }

 private:
  int RegisterOf(Scope& scope, Edge edge) {
    const auto [entry, is_new] = scope.registers.try_emplace(KeyOf(edge), code_.register_count);
    if (is_new) {
      ++code_.register_count;
      if (const Tensor* value = scope.graph.constant(edge))
        code_.constants.emplace_back(entry->second, Unbox(*value));
    }
    return entry->second;
  }

  std::vector<int> RegistersOf(Scope& scope, std::span<const Edge> edges) {
    std::vector<int> registers;
    for (Edge edge : edges) registers.push_back(RegisterOf(scope, edge));
    return registers;
  }

  std::vector<int> OutputRegisters(Scope& scope, int id) {
    std::vector<int> registers(scope.graph.nodes[id].outputs.size());
    for (int index = 0; index < std::ssize(registers); ++index)
      registers[index] = RegisterOf(scope, {id, index});
    return registers;
  }

  Port PortOf(Scope& scope, Edge edge) {
    if (const Tensor* value = scope.graph.constant(edge)) return {.constant = *value};
    const TensorType& type = scope.graph.type(edge);
    return {RegisterOf(scope, edge), type.dtype, type.shape};
  }

  int Here() const { return static_cast<int>(code_.instructions.size()); }

  // A place that jumps go to.
  int Label() {
    recent_.fill(-1);
    return Here();
  }

  Place PlaceOf(int index) const {
    return index == recent_[0] ? kLatest : index == recent_[1] ? kPrevious : kRegister;
  }

  // `result` is the dtype that the instruction writes, if it does.
  int Emit(Instruction instruction, DType result = DType::kInvalid, const HandlerTable* by_place = nullptr) {
    // Where a compiler keeps the handlers' calls, as at -O0, this bounds their depth.
    constexpr int kLongestRun = 256;
    if (Here() % kLongestRun == kLongestRun - 1) {
      code_.instructions.push_back({Jump, 1});
      Label();
    }
    if (by_place != nullptr) instruction.run = (*by_place)[PlaceOf(instruction.a)][PlaceOf(instruction.b)];
    if (result == DType::kFloat32) recent_ = {instruction.out, recent_[0]};
    code_.instructions.push_back(instruction);
    return Here() - 1;
  }

  void Aim(int jump, int target) { code_.instructions[jump].out = target - jump; }

  void EmitMove(DType dtype, int from, int to) {
    if (from != to) Emit({MoveHandler(dtype), to, from}, dtype);
  }

  void EmitNode(Scope& scope, int id) {
    const Node& node = scope.graph.nodes[id];
    if (node.op == OpId::kWhile) return EmitLoop(scope, id);
    if (IsControl(node)) return EmitBranches(scope, id);
    const Implementation found = ImplementationOf(scope.graph, node);
    Instruction instruction{Trap};
    if (found.compute != nullptr) {
      std::vector<int> operands = RegistersOf(scope, node.inputs);
      operands.resize(3);
      instruction = {found.compute, RegisterOf(scope, {id, 0}), operands[0], operands[1], operands[2]};
    }
    const bool may_trap = found.compute == nullptr || found.may_trap;
    if (may_trap) {
      PortableCall call{node.kernel, node.origin};
      for (Edge input : node.inputs) call.inputs.push_back(PortOf(scope, input));
      for (int index = 0; index < std::ssize(node.outputs); ++index)
        call.outputs.push_back(PortOf(scope, {id, index}));
      instruction.c = static_cast<int>(code_.calls.size());
      code_.calls.push_back(std::move(call));
    }
    Emit(instruction, may_trap ? DType::kInvalid : node.outputs[0].dtype, found.by_place);
    if (may_trap) Label();
  }

  // Leaves the body's results in `targets`. When `carries`, those are also its first arguments.
  void EmitBody(const Graph& body, std::span<const int> args, std::span<const int> targets, bool carries) {
    Scope scope(body, args);
    const std::vector<int> order = OrderOf(body);
    std::vector<int> position(body.nodes.size(), -1);
    std::vector<int> last_read(body.nodes.size(), -1);
    for (int index = 0; index < std::ssize(order); ++index) {
      position[order[index]] = index;
      for (Edge input : body.nodes[order[index]].inputs) last_read[input.node] = index;
    }

    // An argument that is a result is set aside first, since its register may be another result's target.
    std::vector<int> sources(targets.size(), -1);
    for (int index = 0; index < std::ssize(targets); ++index) {
      const Edge result = body.results[index];
      if (carries && result.node < std::ssize(targets)) {
        sources[index] = code_.register_count++;
        EmitMove(body.type(result).dtype, args[result.node], sources[index]);
      } else if (position[result.node] >= 0 && !IsControl(body.nodes[result.node]) &&
                 (!carries || last_read[index] <= position[result.node])) {
        scope.registers.try_emplace(KeyOf(result), targets[index]);
      }
    }
    for (int id : order) EmitNode(scope, id);
    for (int index = 0; index < std::ssize(targets); ++index) {
      const Edge result = body.results[index];
      EmitMove(body.type(result).dtype, sources[index] >= 0 ? sources[index] : RegisterOf(scope, result),
               targets[index]);
    }
  }

  // Gives the branch that is taken when the condition's value is `when`.
  int EmitCondition(const Graph& condition, std::span<const int> args, bool when) {
    Scope scope(condition, args);
    std::vector<int> order = OrderOf(condition);
    const Edge result = condition.results[0];
    const Node& last = condition.nodes[result.node];
    const Handler branch = !order.empty() && order.back() == result.node
                               ? ImplementationOf(condition, last).branches[when]
                               : nullptr;
    if (branch != nullptr) order.pop_back();
    for (int id : order) EmitNode(scope, id);
    if (branch == nullptr) return Emit({when ? BranchIf : BranchUnless, 0, RegisterOf(scope, result)});
    return Emit({branch, 0, RegisterOf(scope, last.inputs[0]), RegisterOf(scope, last.inputs[1])});
  }

  // The test comes after the step, and a short step is written out several times, since a branch that is
  // taken costs as much as a few instructions.
  void EmitLoop(Scope& scope, int id) {
    const Node& node = scope.graph.nodes[id];
    std::vector<int> args = RegistersOf(scope, node.inputs);
    const std::vector<int> carried = OutputRegisters(scope, id);
    for (size_t index = 0; index < carried.size(); ++index) {
      EmitMove(node.outputs[index].dtype, std::exchange(args[index], carried[index]), carried[index]);
    }
    const int enter = Emit({Jump});
    const int step = Label();
    constexpr int kCopies = 8;
    std::vector<int> exits;
    for (int copy = IsShort(*node.bodies[0]) && IsShort(*node.bodies[1]) ? 1 : kCopies; copy < kCopies;
         ++copy) {
      EmitBody(*node.bodies[1], args, carried, /*carries=*/true);
      exits.push_back(EmitCondition(*node.bodies[0], args, false));
    }
    EmitBody(*node.bodies[1], args, carried, /*carries=*/true);
    Aim(enter, Label());
    Aim(EmitCondition(*node.bodies[0], args, true), step);
    for (int exit : exits) Aim(exit, Label());
  }

  // The last body is the one for any other choice, and is reached by falling through the tests.
  void EmitBranches(Scope& scope, int id) {
    const Node& node = scope.graph.nodes[id];
    const std::vector<int> inputs = RegistersOf(scope, node.inputs);
    const std::vector<int> outputs = OutputRegisters(scope, id);
    std::vector<int> tests;
    for (int index = 0; index + 1 < std::ssize(node.bodies); ++index) {
      tests.push_back(Emit({node.op == OpId::kIf ? BranchIf : BranchIfIndexIs, 0, inputs[0], index}));
    }
    std::vector<int> exits;
    for (size_t index = node.bodies.size(); index-- > 0;) {
      if (index < tests.size()) Aim(tests[index], Label());
      EmitBody(*node.bodies[index], std::span(inputs).subspan(1), outputs, /*carries=*/false);
      if (index > 0) exits.push_back(Emit({Jump}));
    }
    for (int exit : exits) Aim(exit, Label());
  }

  Code code_;
  std::array<int, 2> recent_ = {-1, -1};  // The registers that the latest two float32 results went to.
};

}  // namespace
}  // namespace scalar

void ClaimScalars(Claims& claims) {
  const auto takes = [&](const Node& node) { return scalar::IsScalar(claims.graph(), node); };
  const auto joins = [](const Node& /*producer*/, const Node& /*consumer*/) { return true; };
  for (std::vector<int>& nodes : FindGroups(claims, {takes, joins, std::numeric_limits<int>::max()})) {
    Cluster cluster{.nodes = std::move(nodes), .label = "scalar", .serial = true};
    cluster.outputs = claims.OutputsOf(cluster.nodes);
    scalar::Compiler::Compile(claims.graph(), cluster);
    claims.Add(std::move(cluster));
  }
}

}  // namespace runnel::cpu
