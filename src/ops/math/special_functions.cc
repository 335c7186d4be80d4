#include "ops/math/special_functions.h"

#include <cmath>
#include <complex>
#include <limits>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

namespace runnel::special {
namespace {

namespace eigen = Eigen::numext;
using std::numbers::pi;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr int kMostTerms = 500;

// 1 + r(1) + r(1) r(2) + ..., until its terms vanish or, as it is only asymptotic, begin to grow.
template <class Ratio>
double AsymptoticSeries(Ratio ratio) {
  double sum = 1;
  double term = 1;
  for (int n = 1; ratio(n) < 1 && term > kEpsilon; ++n) {
    term *= ratio(n);
    sum += term;
  }
  return sum;
}

// The sum over n >= 1 of z^n / (n! divisor(n)).
template <class T, class Divisor>
T ExponentialSeries(T z, Divisor divisor) {
  T sum = 0;
  T power = 1;
  for (int n = 1; n < kMostTerms; ++n) {
    power *= z / static_cast<double>(n);
    sum += power / divisor(n);
    if (!(std::abs(power) > kEpsilon * std::abs(sum))) break;
  }
  return sum;
}

double OddNumber(int n) { return 2.0 * n + 1; }

// The integral of exp(i pi t^2 / 2) from 0 to x.
std::complex<double> Fresnel(double x) {
  using Complex = std::complex<double>;
  if (x < 0) return -Fresnel(-x);
  if (x > 1 / kEpsilon) return {0.5, 0.5};
  const double phase = pi / 2 * x * x;
  if (!(x > 2)) return x * (1.0 + ExponentialSeries(Complex(0, phase), OddNumber));
  // The continued fraction of the complementary error function, from its tail.
  constexpr int kDepth = 60;
  Complex tail = 0;
  for (int n = kDepth; n > 0; --n)
    tail = (2.0 * n - 1) * (2.0 * n) / (Complex(4.0 * n + 1, -2 * phase) - tail);
  return Complex(0.5, 0.5) - x * std::polar(1.0, phase) / (Complex(1, -2 * phase) - tail);
}

}  // namespace

double Lgamma(double x) { return eigen::lgamma(x); }
double Digamma(double x) { return x == 0 ? -HUGE_VAL : eigen::digamma(x); }

double Polygamma(double order, double x) {
  if (order < 0 || std::floor(order) != order) return kNan;
  if (order == 0) return eigen::digamma(x);
  return std::pow(-1, order + 1) * std::exp(Lgamma(order + 1)) * Zeta(order + 1, x);
}

double Zeta(double power, double offset) {
  if (power > 1 && offset == HUGE_VAL) return 0;
  // Eigen would add the negative terms one by one, however many there are. Reflected, they are two tails.
  const double fraction = offset - std::floor(offset);
  if (offset < 0 && fraction > 0 && power > 1 && std::floor(power) == power) {
    const double sign = std::pow(-1, power);
    return eigen::zeta(power, fraction) + sign * eigen::zeta(power, 1 - fraction) -
           sign * eigen::zeta(power, 1 - offset);
  }
  return std::isnan(power) ? kNan : eigen::zeta(power, offset);
}

double Igamma(double a, double x) { return eigen::igamma(a, x); }
double Igammac(double a, double x) { return eigen::igammac(a, x); }
double IgammaGradA(double a, double x) { return eigen::igamma_der_a(a, x); }
double RandomGammaGrad(double alpha, double sample) { return eigen::gamma_sample_der_alpha(alpha, sample); }
double Betainc(double a, double b, double x) { return eigen::betainc(a, b, x); }

double Ndtri(double probability) {
  return probability < 0 || probability > 1 ? kNan : eigen::ndtri(probability);
}
double Erfinv(double x) { return Ndtri(x / 2 + 0.5) / std::numbers::sqrt2; }

double BesselI0(double x) { return eigen::bessel_i0(x); }
double BesselI0e(double x) { return eigen::bessel_i0e(x); }
double BesselI1(double x) { return eigen::bessel_i1(x); }
double BesselI1e(double x) { return eigen::bessel_i1e(x); }
double BesselJ0(double x) { return eigen::bessel_j0(x); }
double BesselJ1(double x) { return eigen::bessel_j1(x); }
double BesselK0(double x) { return eigen::bessel_k0(x); }
double BesselK0e(double x) { return eigen::bessel_k0e(x); }
double BesselK1(double x) { return eigen::bessel_k1(x); }
double BesselK1e(double x) { return eigen::bessel_k1e(x); }
double BesselY0(double x) { return eigen::bessel_y0(x); }
double BesselY1(double x) { return eigen::bessel_y1(x); }

double Dawsn(double x) {
  const double square = x * x;
  if (square < 40) return std::exp(-square) * x * (1 + ExponentialSeries(square, OddNumber));
  return AsymptoticSeries([&](int n) { return (n - 0.5) / square; }) / (2 * x);
}

double Expint(double x) {
  if (x < 0) return kNan;
  if (x < 40) return std::numbers::egamma + std::log(x) + ExponentialSeries(x, [](int n) { return 1.0 * n; });
  return std::exp(x) / x * AsymptoticSeries([&](int n) { return n / x; });
}

double FresnelCos(double x) { return Fresnel(x).real(); }
double FresnelSin(double x) { return Fresnel(x).imag(); }

double Spence(double x) {
  if (!(x >= 0) || std::isinf(x)) return kNan;
  if (x == 0) return pi * pi / 6;
  if (x > 1) return -Spence(1 / x) - std::log(x) * std::log(x) / 2;
  const double z = std::min(x, 1 - x);
  double dilogarithm = 0;
  double power = z;
  for (double n = 1; power > kEpsilon * dilogarithm; ++n, power *= z) dilogarithm += power / (n * n);
  return x >= 0.5 ? dilogarithm : pi * pi / 6 - std::log(x) * std::log1p(-x) - dilogarithm;
}

}  // namespace runnel::special
