// Special functions of real numbers, with TensorFlow's answers outside their domains.
#pragma once

namespace runnel::special {

double Lgamma(double x);
double Digamma(double x);
double Polygamma(double order, double x);
double Zeta(double power, double offset);  // Hurwitz's.
double Igamma(double a, double x);         // The regularised lower incomplete gamma function.
double Igammac(double a, double x);
double IgammaGradA(double a, double x);
double RandomGammaGrad(double alpha, double sample);
double Betainc(double a, double b, double x);
double Ndtri(double probability);
double Erfinv(double x);

// The names that end in "e" are scaled by an exponential.
double BesselI0(double x);
double BesselI0e(double x);
double BesselI1(double x);
double BesselI1e(double x);
double BesselJ0(double x);
double BesselJ1(double x);
double BesselK0(double x);
double BesselK0e(double x);
double BesselK1(double x);
double BesselK1e(double x);
double BesselY0(double x);
double BesselY1(double x);

double Dawsn(double x);
double Expint(double x);
double FresnelCos(double x);
double FresnelSin(double x);
double Spence(double x);  // The dilogarithm of 1 - x.

}  // namespace runnel::special
