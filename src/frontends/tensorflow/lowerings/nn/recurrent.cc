// The fused recurrent ops, as cells of core ops under a While.
#include <array>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// One step's next state, and its item of each sequence.
struct Step {
  Values state;
  Values items;
};

// Runs `step` for each time in [0, count), writing its items into `sequences`, which have rank 3.
Step Recur(Value count, bool backwards, const Values& state, const Values& sequences,
           FunctionRef<Step(Value time, const Values& state)> step) {
  Builder& builder = count.builder();
  const auto unpack = [&](const Values& carried) {
    const auto split = carried.begin() + 1 + std::ssize(state);
    return Step{{carried.begin() + 1, split}, {split, carried.end()}};
  };
  const auto pack = [](Value done, const Values& current, const Values& written) {
    Values carried = {done};
    carried.insert(carried.end(), current.begin(), current.end());
    carried.insert(carried.end(), written.begin(), written.end());
    return carried;
  };
  const auto advance = [&](const Values& carried) {
    const Value done = carried[0] + 1, time = backwards ? count - done : carried[0];
    Step loop = unpack(carried);
    const Step next = step(time, loop.state);
    const Value corner = Concat({ExpandDims(time, 0), IntsConst(builder, {0, 0})}, 0);
    for (size_t i = 0; i < loop.items.size(); ++i) {
      loop.items[i] = UpdateSlice(loop.items[i], ExpandDims(next.items[i], 0), corner);
    }
    return pack(done, next.state, loop.items);
  };
  return unpack(builder.While(
      pack(IntScalar(builder, 0), state, sequences),
      [&](const Values& carried) { return Less(carried[0], count); }, advance));
}

// Zeros for a value of `item`'s shape at each time of `x`.
Value SequenceOf(Value item, Value x) {
  return Fill(Concat({ExpandDims(DimOf(x, 0), 0), ShapeOf(item)}, 0), ScalarLike(item, 0));
}

// Parts an axis that joins what belongs to the input with what belongs to the state `h`.
Values SplitOffState(Value joined, int64_t axis, Value h) {
  return Split(joined, axis, 2, Stack({IntScalar(h.builder(), -1), DimOf(h, 1)}));
}

Value Matrix(const SourceNode& node, std::string_view name) { return EnsureRank(node.input(name), 2); }
Value SigmoidSlope(Value y) { return y * (1 - y); }
Value TanhSlope(Value y) { return 1 - y * y; }

// The cell of LSTMBlockCell and BlockLSTM.
class LstmBlock {
 public:
  enum Output : uint8_t { kI, kCs, kF, kO, kCi, kCo, kH, kOutputs };

  explicit LstmBlock(const SourceNode& node)
      : node_(node),
        cs_start_(Matrix(node, "cs_prev")),
        // The second version has cuDNN's order of gates.
        forget_gate_(node.op().ends_with("V2") ? 1 : 2),
        peeps_(node.Bool("use_peephole")) {
    RequireDType(cs_start_, kFloating);
  }

  Value cs_start() const { return cs_start_; }
  Value h_start() const { return EnsureAlike(node_.input("h_prev"), cs_start_); }
  Value Biased(Value gates) const { return gates + PerChannel(node_.input("b"), gates, "b"); }

  // In the order of Output.
  Values Apply(Value joined_gates, Value cs_prev) const {
    const Values gates = Split(joined_gates, 1, 4);
    const auto opened = [&](Value gate, std::string_view peephole, Value cs) {
      return Sigmoid(peeps_ ? gate + cs * Peephole(peephole) : gate);
    };
    const Value i = opened(EnsureAlike(gates[0], cs_prev), "wci", cs_prev);
    const Value f = opened(gates[forget_gate_] + node_.GetOr("forget_bias", 0.0F), "wcf", cs_prev);
    const Value ci = Tanh(gates[3 - forget_gate_]), cs = Clip(ci * i + f * cs_prev);
    const Value o = opened(gates[3], "wco", cs), co = Tanh(cs);
    return {i, cs, f, o, ci, co, co * o};
  }

  // The cotangents of cs_prev and of the joined gates, from the cell's outputs and those of cs and h.
  Values Backprop(const Values& cell, Value cs_prev, Value dcs_given, Value dh) const {
    const Value d_o = SigmoidSlope(cell[kO]) * dh * cell[kCo];
    Value dcs = TanhSlope(cell[kCo]) * dh * cell[kO] + dcs_given;
    if (peeps_) dcs = dcs + d_o * Peephole("wco");
    Values dgates(4, d_o);
    dgates[0] = SigmoidSlope(cell[kI]) * dcs * cell[kCi];
    dgates[forget_gate_] = SigmoidSlope(cell[kF]) * dcs * cs_prev;
    dgates[3 - forget_gate_] = TanhSlope(cell[kCi]) * dcs * cell[kI];
    Value dcs_prev = dcs * cell[kF];
    if (peeps_) dcs_prev = dcs_prev + dgates[0] * Peephole("wci") + dgates[forget_gate_] * Peephole("wcf");
    return {dcs_prev, Concat(dgates, 1)};
  }

  // The cotangents of wci, wcf and wco. The arguments are matrices, whose rows may span several times.
  Values PeepholeGrads(Value joined_dgates, Value cs_prev, Value cs) const {
    if (!peeps_) return Values(3, ZerosLike(node_.input("wci")));
    const Values dgates = Split(joined_dgates, 1, 4);
    return {Reduce(ReduceKind::kSum, dgates[0] * cs_prev, {0}),
            Reduce(ReduceKind::kSum, dgates[forget_gate_] * cs_prev, {0}),
            Reduce(ReduceKind::kSum, dgates[3] * cs, {0})};
  }

  // The forward outputs that a gradient op is given.
  Values SavedOutputs() const {
    Values saved;
    for (const char* name : {"i", "cs", "f", "o", "ci", "co"}) {
      saved.push_back(EnsureAlike(node_.input(name), node_.input("cs_grad")));
    }
    return saved;
  }

 private:
  Value Peephole(std::string_view name) const { return PerChannel(node_.input(name), cs_start_, name); }

  // TensorFlow's gradient takes no notice of the clipping.
  Value Clip(Value cs) const {
    const float limit = node_.Float("cell_clip");
    if (!(limit > 0)) return cs;
    return cs.builder().WithGradient({cs}, {Minimum(Maximum(cs, -limit), limit)},
                                     [](Backward& backward) { backward.Add(0, backward.cotangent()); })[0];
  }

  const SourceNode& node_;
  Value cs_start_;
  int forget_gate_;
  bool peeps_;
};

Values LowerLstmCell(SourceNode& node) {
  const LstmBlock lstm(node);
  const Value joined = Concat({Matrix(node, "x"), lstm.h_start()}, 1);
  return lstm.Apply(lstm.Biased(MatMul(joined, Matrix(node, "w"))), lstm.cs_start());
}

Values LowerLstmCellGrad(SourceNode& node) {
  const LstmBlock lstm(node);
  const Value cs_prev = lstm.cs_start();
  Values grads = lstm.Backprop(lstm.SavedOutputs(), cs_prev, EnsureAlike(node.input("cs_grad"), cs_prev),
                               EnsureAlike(node.input("h_grad"), cs_prev));
  for (const Value grad : lstm.PeepholeGrads(grads[1], cs_prev, node.input("cs"))) grads.push_back(grad);
  return grads;
}

Value StepCount(const SourceNode& node, Value x) {
  const Value count = EnsureRank(node.input("seq_len_max"), 0);
  Check(And(GreaterEqual(count, ScalarLike(count, 0)), LessEqual(count, DimOf(x, 0))),
        Cat("seq_len_max must lie between 0 and the length of x, whose shape is ", x.shape()));
  return count;
}

Values LowerBlockLstm(SourceNode& node) {
  const LstmBlock lstm(node);
  const Value x = EnsureRank(node.input("x"), 3), h = lstm.h_start();
  CheckSameSize(x, 1, h, 0, "x and h_prev must have one batch size");
  const Values weights = SplitOffState(Matrix(node, "w"), 0, h);
  const Value driven = lstm.Biased(MatMul(x, weights[0]));  // For all times at once.
  const auto step = [&](Value time, const Values& state) {
    const Values cell = lstm.Apply(Gather(driven, time) + MatMul(state[1], weights[1]), state[0]);
    return Step{{cell[LstmBlock::kCs], cell[LstmBlock::kH]}, cell};
  };
  return Recur(StepCount(node, x), false, {lstm.cs_start(), h}, Values(LstmBlock::kOutputs, SequenceOf(h, x)),
               step)
      .items;
}

Values LowerBlockLstmGrad(SourceNode& node) {
  const LstmBlock lstm(node);
  const Value x = EnsureRank(node.input("x"), 3), h = lstm.h_start(), count = StepCount(node, x);
  const Values weights = SplitOffState(Matrix(node, "w"), 0, h), saved = lstm.SavedOutputs();
  const auto rows = [&](Value sequence) {  // Of the times that ran, as one matrix.
    const Value size = Concat({ExpandDims(count, 0), IntsConst(node.builder(), {-1, -1})}, 0);
    const Value used = Slice(sequence, IntsConst(node.builder(), {0, 0, 0}), size);
    return Reshape(used, Stack({count * DimOf(sequence, 1), DimOf(sequence, 2)}));
  };
  const Value cs_prevs = Concat({ExpandDims(lstm.cs_start(), 0), saved[LstmBlock::kCs]}, 0);
  const Value h_prevs = Concat({ExpandDims(h, 0), node.input("h")}, 0);
  const Value dhs = EnsureAlike(node.input("h_grad"), node.input("cs_grad"));
  const auto step = [&](Value time, const Values& dstate) {
    Values cell;
    for (const Value sequence : saved) cell.push_back(Gather(sequence, time));
    const Values grads =
        lstm.Backprop(cell, Gather(cs_prevs, time), Gather(node.input("cs_grad"), time) + dstate[0],
                      Gather(dhs, time) + dstate[1]);
    return Step{{grads[0], MatMul(grads[1], weights[1], false, true)}, {grads[1]}};
  };
  const Step back =
      Recur(count, true, Values(2, ZerosLike(h)), {SequenceOf(Concat({h, h, h, h}, 1), x)}, step);
  const Value dgates = rows(back.items[0]);
  const Values dpeepholes = lstm.PeepholeGrads(dgates, rows(cs_prevs), rows(saved[LstmBlock::kCs]));
  return {MatMul(back.items[0], weights[0], false, true),
          back.state[0],
          back.state[1],
          MatMul(Concat({rows(x), rows(h_prevs)}, 1), dgates, true, false),
          dpeepholes[0],
          dpeepholes[1],
          dpeepholes[2],
          Reduce(ReduceKind::kSum, dgates, {0})};
}

Values LowerGruCell(SourceNode& node) {
  const Value x = Matrix(node, "x"), h = Matrix(node, "h_prev");
  RequireDType(x, kFloating);
  const auto dense = [&](Value state, std::string_view weights, std::string_view bias) {
    const Value product = MatMul(Concat({x, state}, 1), Matrix(node, weights));
    return product + PerChannel(node.input(bias), product, bias);
  };
  const Values gates = Split(Sigmoid(dense(h, "w_ru", "b_ru")), 1, 2);
  const Value r = EnsureAlike(gates[0], h), u = gates[1],
              c = EnsureAlike(Tanh(dense(h * r, "w_c", "b_c")), h);
  return {r, u, c, u * (h - c) + c};
}

Values LowerGruCellGrad(SourceNode& node) {
  const Value h = Matrix(node, "h_prev");
  RequireDType(h, kFloating);
  const auto like_h = [&](std::string_view name) { return EnsureAlike(node.input(name), h); };
  const auto undense = [&](Value dy, std::string_view weights) {
    return SplitOffState(MatMul(dy, Matrix(node, weights), false, true), 1, h);
  };
  const Value r = like_h("r"), u = like_h("u"), c = like_h("c"), dh = like_h("d_h");
  const Value dcandidate = dh * (1 - u) * TanhSlope(c);
  const Values by_candidate = undense(dcandidate, "w_c");
  const Value dgates = Concat({by_candidate[1] * h * SigmoidSlope(r), dh * (h - c) * SigmoidSlope(u)}, 1);
  const Values by_gates = undense(dgates, "w_ru");
  return {by_gates[0] + by_candidate[0], by_gates[1] + by_candidate[1] * r + dh * u, dcandidate, dgates};
}

// cuDNN's stacks of recurrent layers. A pass is one direction of one layer. The one vector of parameters
// holds each pass's two matrices, [gates * units, inputs] and [gates * units, units], and then each pass's
// two biases.
class CudnnStack {
 public:
  explicit CudnnStack(const AttrReader& node)
      : mode_(static_cast<Mode>(node.Choice("rnn_mode", {"rnn_relu", "rnn_tanh", "gru", "lstm"}))),
        directions_(1 + node.Choice("direction", {"unidirectional", "bidirectional"})),
        may_skip_input_(node.Choice("input_mode", {"linear_input", "auto_select", "skip_input"}) != 0) {
    if (node.String("input_mode") == "skip_input")
      Throw(Unimplemented("input_mode skip_input is not supported"));
    if (node.GetOr<int64_t>("num_proj", 0) != 0) Throw(Unimplemented("num_proj is not supported"));
  }

  int directions() const { return directions_; }
  int gates() const { return mode_ == Mode::kLstm ? 4 : mode_ == Mode::kGru ? 3 : 1; }
  bool has_cell() const { return mode_ == Mode::kLstm; }

  // The shapes of the parameters, in order, with `gates` gates to a matrix or a bias.
  Values ParameterShapes(int64_t passes, Value units, Value inputs, int gates) const {
    Require(passes > 0 && passes <= kMaxPasses && passes % directions_ == 0, "a stack in ", directions_,
            " directions cannot have ", passes, " states");
    if (may_skip_input_) {
      Check(NotEqual(units, inputs),
            "input_mode auto_select would skip the input's weights, which is not supported");
    }
    const int copies = this->gates() / gates;
    Values shapes;
    for (int64_t pass = 0; pass < passes; ++pass) {
      shapes.insert(shapes.end(), copies,
                    Stack({units * gates, pass < directions_ ? inputs : units * directions_}));
      shapes.insert(shapes.end(), copies, Stack({units * gates, units}));
    }
    shapes.resize(2 * shapes.size(), ExpandDims(units * gates, 0));
    return shapes;
  }

  // The next state, h and then any c, from the input's and the state's shares of the gates.
  Values Advance(Value driven, Value recurrent, const Values& state) const {
    if (mode_ == Mode::kRelu) return driven.builder().Lower("Relu", {driven + recurrent});
    if (mode_ == Mode::kTanh) return {Tanh(driven + recurrent)};
    if (mode_ == Mode::kLstm) {
      const Values gates = Split(driven + recurrent, 1, 4);
      const Value c = Sigmoid(gates[1]) * state[1] + Sigmoid(gates[0]) * Tanh(gates[2]);
      return {Sigmoid(gates[3]) * Tanh(c), c};
    }
    const Values by_input = Split(driven, 1, 3), by_state = Split(recurrent, 1, 3);
    const Value candidate = Tanh(by_input[2] + Sigmoid(by_input[0] + by_state[0]) * by_state[2]);
    return {Sigmoid(by_input[1] + by_state[1]) * (state[0] - candidate) + candidate};
  }

 private:
  enum class Mode : uint8_t { kRelu, kTanh, kGru, kLstm };
  static constexpr int64_t kMaxPasses = 1024;

  Mode mode_;
  int directions_;
  bool may_skip_input_;
};

Value SizesOf(const Values& shapes) {
  Values sizes;
  for (const Value shape : shapes) sizes.push_back(Reduce(ReduceKind::kProd, shape, {0}, true));
  return Concat(sizes, 0);
}

Values Unflatten(Value parameters, const Values& shapes) {
  Values parts = Split(EnsureRank(parameters, 1), 0, std::ssize(shapes), SizesOf(shapes));
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = Reshape(parts[i], shapes[i]);
  return parts;
}

// Beyond a row's length its state stands still and its output is zero.
Step RunPass(const CudnnStack& stack, Value x, Value lengths, bool backwards, const Values& state,
             const std::array<Value, 4>& parameters) {
  const Value driven = MatMul(x, parameters[0], false, true) + parameters[2];
  const Value weights = Transpose(parameters[1], {1, 0});
  return Recur(DimOf(x, 0), backwards, state, {SequenceOf(state[0], x)},
               [&](Value time, const Values& before) {
                 Values after =
                     stack.Advance(Gather(driven, time), MatMul(before[0], weights) + parameters[3], before);
                 const Value live = Less(time, lengths), output = KeepWhere(live, after[0]);
                 for (size_t i = 0; i < after.size(); ++i) after[i] = Select(live, after[i], before[i]);
                 return Step{after, {output}};
               });
}

// Takes the number of passes, which is constant, x as [time, batch, inputs], the lengths as [batch, 1], the
// parameters and the states as [passes, batch, units]. Gives the output and the states.
Values RunStack(const CudnnStack& stack, const Values& inputs) {
  const int64_t passes = IntAt(*inputs[0].constant(), 0);
  Value x = inputs[1];
  const Values states(inputs.begin() + 4, inputs.end());
  const Values parts =
      Unflatten(inputs[3], stack.ParameterShapes(passes, DimOf(states[0], 2), DimOf(x, 2), stack.gates()));
  std::vector<Values> final_states(states.size());
  Values layer_outputs;
  for (int64_t pass = 0; pass < passes; ++pass) {
    Values state;
    for (const Value all : states) state.push_back(Gather(all, IntScalar(x.builder(), pass)));
    const int64_t matrix = 2 * pass, bias = 2 * (passes + pass);
    const Step done = RunPass(stack, x, inputs[2], !layer_outputs.empty(), state,
                              {parts[matrix], parts[matrix + 1], parts[bias], parts[bias + 1]});
    for (size_t i = 0; i < states.size(); ++i) final_states[i].push_back(done.state[i]);
    layer_outputs.push_back(done.items[0]);
    if (layer_outputs.size() == stack.directions()) x = Concat(std::exchange(layer_outputs, {}), 2);
  }
  Values outputs = {x};
  for (const Values& of_passes : final_states) outputs.push_back(Stack(of_passes));
  return outputs;
}

Values LowerCudnnRnn(SourceNode& node) {
  Builder& builder = node.builder();
  const CudnnStack stack(node);
  const bool time_major = node.GetOr("time_major", true);
  const auto reordered = [&](Value sequence) {
    return time_major ? sequence : Transpose(sequence, {1, 0, 2});
  };
  const Value x = reordered(EnsureRank(node.input("input"), 3)), h = EnsureRank(node.input("input_h"), 3);
  RequireDType(x, kFloating);
  const Value passes = DimOf(h, time_major ? 0 : 1);
  CheckSameSize(x, 1, h, time_major ? 1 : 0, "input and input_h must have one batch size");
  if (node.Bool("is_training") && node.Float("dropout") != 0) {
    Check(LessEqual(passes, ScalarLike(passes, stack.directions())),
          "dropout between layers is not supported");
  }
  Value lengths = DimOf(x, 0);
  if (node.op() == "CudnnRNNV3") {
    lengths = Cast(EnsureRank(node.input("sequence_lengths"), 1), DType::kInt64);
    CheckSameSize(lengths, 0, x, 1, "there must be one sequence length for each row of the batch");
    lengths = ExpandDims(lengths, 1);
  }

  // cuDNN reads the states' memory as [passes, batch, units] even when their shape has the batch first.
  const Value state_shape = Stack({passes, DimOf(x, 1), DimOf(h, 2)});
  Values inputs = {passes, x, lengths, node.input("params"), Reshape(h, state_shape)};
  if (stack.has_cell()) inputs.push_back(Reshape(EnsureAlike(node.input("input_c"), h), state_shape));
  const Values results =
      builder.Defer(inputs, {.constants = {0}}, std::vector<DType>(stack.has_cell() ? 3 : 2, x.dtype()),
                    [stack](Builder& /*builder*/, const Values& args) { return RunStack(stack, args); });

  Values outputs = {reordered(results[0]), Reshape(results[1], ShapeOf(h)),
                    stack.has_cell() ? Reshape(results[2], ShapeOf(h)) : ScalarLike(x, 0)};
  // The rest is working memory for cuDNN's own gradient.
  while (outputs.size() < node.output_dtypes().size()) {
    outputs.push_back(Cast(IntsConst(builder, {}), node.output_dtypes()[outputs.size()]));
  }
  return outputs;
}

// With a matrix and a bias for each gate. The first three inputs are num_layers, num_units and input_size.
Values CanonicalShapes(const SourceNode& node) {
  const CudnnStack stack(node);
  const auto size = [&](int input) { return Cast(EnsureRank(node.input(input), 0), DType::kInt64); };
  return stack.ParameterShapes(node.ConstantInt(0) * stack.directions(), size(1), size(2), 1);
}

Value LowerCanonicalToParams(SourceNode& node) {
  const Values shapes = CanonicalShapes(node);
  Values parts(node.inputs().begin() + 3, node.inputs().end());
  Require(parts.size() == shapes.size(), "there must be ", shapes.size(), " weights and biases, not ",
          parts.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = Reshape(parts[i], SizesOf({shapes[i]}));
  return Concat(parts, 0);
}

Values LowerParamsToCanonical(SourceNode& node) {
  const Values shapes = CanonicalShapes(node);
  Require(node.output_dtypes().size() == shapes.size(), "there are ", shapes.size(),
          " weights and biases, not ", node.output_dtypes().size());
  return Unflatten(node.input("params"), shapes);
}

Value LowerParamsSize(SourceNode& node) {
  return Cast(Reduce(ReduceKind::kSum, SizesOf(CanonicalShapes(node)), {0}, true), node.output_dtypes()[0]);
}

}  // namespace

void AddRecurrentLowerings(Lowerings& ops) {
  const LowerOptions widens = {.widens = true}, needs_layers = {.needs = {.constants = {0}}};
  ops.Lower("LSTMBlockCell", LowerLstmCell, widens);
  ops.Lower("LSTMBlockCellGrad", LowerLstmCellGrad, widens);
  ops.Lower("GRUBlockCell", LowerGruCell, widens);
  ops.Lower("GRUBlockCellGrad", LowerGruCellGrad, widens);
  for (const std::string_view version : {"", "V2"}) {
    ops.Lower(Cat("BlockLSTM", version), LowerBlockLstm, widens);
    ops.Lower(Cat("BlockLSTMGrad", version), LowerBlockLstmGrad, widens);
    ops.Lower(Cat("CudnnRNN", version), LowerCudnnRnn, widens);
    ops.Lower(Cat("CudnnRNNCanonicalToParams", version), LowerCanonicalToParams, needs_layers);
    ops.Lower(Cat("CudnnRNNParamsToCanonical", version), LowerParamsToCanonical, needs_layers);
  }
  ops.Lower("CudnnRNNV3", LowerCudnnRnn, widens);
  ops.Lower("CudnnRNNParamsSize", LowerParamsSize, needs_layers);
}

}  // namespace runnel
