#include "devices/cpu/vector/agreement.h"

namespace runnel {
namespace {

constexpr int64_t kUnits = 37;
constexpr int64_t kFeatures = kUnits;  // So that any layer can follow another.
const Attrs kOfFloats = {{"element_dtype", DType::kFloat32}};

Tensor Floats(Shape shape, unsigned seed) {
  return RandomTensor(DType::kFloat32, std::move(shape), seed, -0.4, 0.4);
}

Value Dense(Value x, int64_t inputs, int64_t outputs, unsigned seed) {
  return MatMul(x, x.builder().Const(Floats({inputs, outputs}, seed))) +
         x.builder().Const(Floats({outputs}, seed));
}

Value Columns(Value x, int64_t begin, int64_t count) {
  return Slice(x, IntsConst(x.builder(), {0, begin}), IntsConst(x.builder(), {-1, count}));
}

// Gives the next values of two states, the first of which is also the output.
using Cell = Values (*)(Value x, Value h, Value c);

Values Lstm(Value x, Value h, Value c) {
  const Values gates = Split(Dense(x, kFeatures, 4 * kUnits, 1) + Dense(h, kUnits, 4 * kUnits, 2), 1, 4);
  c = Sigmoid(gates[1]) * c + Sigmoid(gates[0]) * Tanh(gates[2]);
  return {Sigmoid(gates[3]) * Tanh(c), c};
}

Values Gru(Value x, Value h, Value /*c*/) {
  const Value both = Sigmoid(Dense(Concat({x, h}, 1), kFeatures + kUnits, 2 * kUnits, 1));
  const Value update = Columns(both, 0, kUnits);
  const Value candidate =
      Tanh(Dense(x, kFeatures, kUnits, 2) + Dense(Columns(both, kUnits, kUnits) * h, kUnits, kUnits, 3));
  return {update * h + (1 - update) * candidate, h};
}

// The states change places, except where the step's first feature masks it.
Values Masked(Value x, Value h, Value c) {
  const Value keep = Less(Columns(x, 0, 1), ScalarLike(x, 0));
  return {
      Select(Tile(keep, IntsConst(x.builder(), {1, kUnits})), c, Tanh(Dense(x, kFeatures, kUnits, 1) + h)),
      Select(keep, h, c)};
}

// The loop that Keras emits. Its arguments: the sequence, two states, the number of steps, and the list's
// length.
Recipe Layer(Cell cell, bool every_step, int64_t declared_batch = -1) {
  return [=](Builder& builder, const Values& args) {
    const Value any_shape = IntScalar(builder, -1, DType::kInt32);
    const Value zero = IntScalar(builder, 0, DType::kInt32);
    const Value input_shape = IntsConst(builder, {-1, kFeatures}, DType::kInt32);
    const Value output_shape = IntsConst(builder, {declared_batch, kUnits}, DType::kInt32);
    const Value inputs = builder.Lower("TensorListFromTensor", {args[0], input_shape})[0];
    const Value outputs = builder.Lower("TensorListReserve", {output_shape, args[4]}, kOfFloats)[0];
    const auto step = [&](const Values& v) {
      const Value x = builder.Lower("TensorListGetItem", {inputs, v[0], input_shape}, kOfFloats)[0];
      const Values next = cell(x, v[2], v[3]);
      const Value written = builder.Lower("TensorListSetItem", {v[1], every_step ? v[0] : zero, next[0]})[0];
      return Values{v[0] + 1, written, next[0], next[1]};
    };
    const Values end = builder.While(
        {zero, outputs, args[1], args[2]}, [&](const Values& v) { return Less(v[0], args[3]); }, step);
    return Values{end[0], builder.Lower("TensorListStack", {end[1], any_shape}, kOfFloats)[0], end[2],
                  end[3]};
  };
}

std::vector<Tensor> Arguments(int64_t items, int64_t batch, int steps, int length) {
  return {Floats({items, batch, kFeatures}, 1), Floats({batch, kUnits}, 2), Floats({batch, kUnits}, 3),
          Tensor::Scalar(steps), Tensor::Scalar(length)};
}

const Agreement kAsScan = {{"scan"}, 2e-5, /*known_axes=*/1};

TEST(Scan, AgreesForEachCell) {
  for (Cell cell : {Lstm, Gru, Masked}) {
    ExpectAgreement(Layer(cell, true), Arguments(5, 1, 5, 5), kAsScan);
    ExpectAgreement(Layer(cell, false), Arguments(9, 3, 6, 1), kAsScan);
    // Several blocks of rows, and several chunks of steps.
    ExpectAgreement(Layer(cell, true), Arguments(30, 53, 30, 30), kAsScan);
  }
}

// The second layer takes its length and its zero states from the shape of the first one's output, as in
// Keras.
TEST(Scan, PipelinesStackedLayers) {
  const auto recipe = [](Builder& builder, const Values& args) {
    const Value sequence = Layer(Lstm, true)(builder, args)[1];
    const Value length = Cast(DimOf(sequence, 0), DType::kInt32);
    const Value batch = DimOf(Transpose(sequence, {1, 0, 2}), 0);
    const Value zeros = Fill(Stack({batch, IntScalar(builder, kUnits)}), ScalarLike(sequence, 0));
    return Layer(Gru, true)(builder, {sequence, zeros, zeros, length, length});
  };
  for (int batch : {1, 2, 20}) {
    std::vector<Tensor> args = Arguments(211, batch, 211, 211);
    ExpectAgreement(recipe, args, kAsScan);
    args[3] = Tensor::Scalar(200);
    if (batch == 1) ExpectAgreement(recipe, args, kAsScan);
  }
}

TEST(Scan, ALighterLayerHelpsTheNextWithItsProducts) {
  const auto recipe = [](Builder& builder, const Values& args) {
    const Value sequence = Layer(Masked, true)(builder, args)[1];
    return Layer(Lstm, true)(builder, {sequence, args[1], args[2], args[3], args[4]});
  };
  ExpectAgreement(recipe, Arguments(211, 1, 211, 211), kAsScan);
}

TEST(Scan, LeavesIrregularRunsToTheLoopItself) {
  ExpectAgreement(Layer(Lstm, true), Arguments(5, 2, 3, 5), kAsScan);  // The last items are never set.
  ExpectAgreement(Layer(Lstm, true, 2), Arguments(5, 2, 0, 0), kAsScan);
  ExpectAgreement(Layer(Lstm, true), Arguments(5, 0, 5, 5), kAsScan);
  ExpectAgreement(Layer(Lstm, true), Arguments(5, 2, 6, 6), kAsScan);  // Reads past the end.
  ExpectAgreement(Layer(Lstm, true), Arguments(5, 2, 5, 4), kAsScan);  // Writes past the end.
  std::vector<Tensor> one_state = Arguments(5, 2, 5, 5);
  one_state[1] = Floats({1, kUnits}, 2);
  ExpectAgreement(Layer(Lstm, true), one_state, kAsScan);
}

}  // namespace
}  // namespace runnel
