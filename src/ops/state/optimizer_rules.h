// The optimizers' formulas. Each is written once, for a T that is either a graph's Value or a double.
//
// A rule updates its slots, of which the variable is the first. Its parameters are the op's inputs in order,
// but that the gradient follows the slots, and the op's boolean attribute, if it has one, comes last.
#pragma once

#include <algorithm>
#include <cmath>

#include "graph/core_ops.h"

namespace runnel::optimizer_rules {

inline double Abs(double x) { return std::abs(x); }
inline double Exp(double x) { return std::exp(x); }
inline double Pow(double x, double y) { return y == 0.5 ? std::sqrt(x) : std::pow(x, y); }
inline double Sqrt(double x) { return std::sqrt(x); }
inline double Sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
inline double Maximum(double a, double b) { return std::max(a, b); }
inline bool Greater(double a, double b) { return a > b; }
inline double Select(bool condition, double a, double b) { return condition ? a : b; }
inline double ScalarLike(double /*like*/, double value) { return value; }

// Moves a running average toward `sample`.
template <class T>
T Decay(T average, T sample, T rate) {
  return average + (sample - average) * (1 - rate);
}

// The proximal step of L1 and L2 regularisation.
template <class T>
T Shrink(T x, T lr, T l1, T l2) {
  return Sign(x) * Maximum(Abs(x) - lr * Maximum(l1, 0), 0) / (1 + l2 * lr);
}

template <class T>
void GradientDescent(T& var, T grad, T lr) {
  var = var - grad * lr;
}

template <class T>
void ProximalGradientDescent(T& var, T grad, T lr, T l1, T l2) {
  var = Shrink(var - grad * lr, lr, l1, l2);
}

template <class T>
void Momentum(T& var, T& accum, T grad, T lr, T momentum, bool nesterov) {
  accum = accum * momentum + grad;
  var = var - (nesterov ? grad + accum * momentum : accum) * lr;
}

template <class T>
void KerasMomentum(T& var, T& accum, T grad, T lr, T momentum, bool nesterov) {
  accum = accum * momentum - grad * lr;
  var = var + (nesterov ? accum * momentum - grad * lr : accum);
}

template <class T>
void AdagradV2(T& var, T& accum, T grad, T lr, T epsilon, bool update_slots) {
  if (update_slots) accum = accum + grad * grad;
  var = var - grad * lr / (Sqrt(accum) + epsilon);
}

template <class T>
void Adagrad(T& var, T& accum, T grad, T lr, bool update_slots) {
  AdagradV2(var, accum, grad, lr, ScalarLike(lr, 0), update_slots);
}

template <class T>
void ProximalAdagrad(T& var, T& accum, T grad, T lr, T l1, T l2) {
  accum = accum + grad * grad;
  ProximalGradientDescent(var, grad, lr / Sqrt(accum), l1, l2);
}

template <class T>
void AdagradDA(T& var, T& sum, T& squares, T grad, T lr, T l1, T l2, T step) {
  sum = sum + grad;
  squares = squares + grad * grad;
  var = -Sign(sum) * Maximum(Abs(sum) - Maximum(l1, 0) * step, 0) * lr / (l2 * step * lr + Sqrt(squares));
}

template <class T>
void Adadelta(T& var, T& accum, T& accum_update, T grad, T lr, T rho, T epsilon) {
  accum = Decay(accum, grad * grad, rho);
  const T update = Sqrt(accum_update + epsilon) / Sqrt(accum + epsilon) * grad;
  var = var - update * lr;
  accum_update = Decay(accum_update, update * update, rho);
}

template <class T>
void FtrlV2(T& var, T& accum, T& linear, T grad, T lr, T l1, T l2, T l2_shrinkage, T lr_power,
            bool linear_holds_lr) {
  const T old_root = Pow(accum, -lr_power);
  accum = accum + grad * grad;
  const T root = Pow(accum, -lr_power);
  const T scale = linear_holds_lr ? lr : ScalarLike(lr, 1);
  const T divisor = linear_holds_lr ? ScalarLike(lr, 1) : lr;
  linear = linear + (grad + 2 * l2_shrinkage * var) * scale - (root - old_root) / divisor * var;
  const T bound = l1 * scale;
  var = Select(Greater(Abs(linear), bound),
               (bound * Sign(linear) - linear) / (root / divisor + 2 * l2 * scale), ScalarLike(lr, 0));
}

template <class T>
void Ftrl(T& var, T& accum, T& linear, T grad, T lr, T l1, T l2, T lr_power, bool linear_holds_lr) {
  FtrlV2(var, accum, linear, grad, lr, l1, l2, ScalarLike(lr, 0), lr_power, linear_holds_lr);
}

// Updates Adam's moments, and returns its learning rate corrected for their bias.
template <class T>
T AdamMoments(T& m, T& v, T grad, T beta1_power, T beta2_power, T lr, T beta1, T beta2) {
  m = Decay(m, grad, beta1);
  v = Decay(v, grad * grad, beta2);
  return lr * Sqrt(1 - beta2_power) / (1 - beta1_power);
}

template <class T>
void Adam(T& var, T& m, T& v, T grad, T beta1_power, T beta2_power, T lr, T beta1, T beta2, T epsilon,
          bool nesterov) {
  const T rate = AdamMoments(m, v, grad, beta1_power, beta2_power, lr, beta1, beta2);
  var = var - (nesterov ? Decay(m, grad, beta1) : m) * rate / (Sqrt(v) + epsilon);
}

template <class T>
void AdamWithAmsgrad(T& var, T& m, T& v, T& peak, T grad, T beta1_power, T beta2_power, T lr, T beta1,
                     T beta2, T epsilon) {
  const T rate = AdamMoments(m, v, grad, beta1_power, beta2_power, lr, beta1, beta2);
  peak = Maximum(peak, v);
  var = var - m * rate / (Sqrt(peak) + epsilon);
}

template <class T>
void AdaMax(T& var, T& m, T& v, T grad, T beta1_power, T lr, T beta1, T beta2, T epsilon) {
  m = Decay(m, grad, beta1);
  v = Maximum(beta2 * v, Abs(grad));
  var = var - lr / (1 - beta1_power) * (m / (v + epsilon));
}

template <class T>
void RMSProp(T& var, T& squares, T& velocity, T grad, T lr, T rho, T momentum, T epsilon) {
  squares = Decay(squares, grad * grad, rho);
  velocity = velocity * momentum + grad * lr / Sqrt(squares + epsilon);
  var = var - velocity;
}

template <class T>
void CenteredRMSProp(T& var, T& mean, T& squares, T& velocity, T grad, T lr, T rho, T momentum, T epsilon) {
  mean = Decay(mean, grad, rho);
  squares = Decay(squares, grad * grad, rho);
  velocity = velocity * momentum + grad * lr / Sqrt(squares - mean * mean + epsilon);
  var = var - velocity;
}

template <class T>
void AddSign(T& var, T& m, T grad, T lr, T alpha, T sign_decay, T beta) {
  m = Decay(m, grad, beta);
  var = var - lr * (alpha + sign_decay * Sign(grad) * Sign(m)) * grad;
}

template <class T>
void PowerSign(T& var, T& m, T grad, T lr, T log_base, T sign_decay, T beta) {
  m = Decay(m, grad, beta);
  var = var - lr * Exp(log_base * sign_decay * Sign(grad) * Sign(m)) * grad;
}

}  // namespace runnel::optimizer_rules
