// LAPACK's compact factorisations, which JAX's modules take apart themselves. Each is a loop over the columns
// of a batch of matrices, of float64 or complex128 and of known rank.
#pragma once

#include "graph/core_ops.h"

namespace runnel::stablehlo {

// Both triangular factors in one matrix, and the int64 row that each step swapped with its own.
Values PivotedLu(Value a);

// Reflects each column k to zero below row k + offset. Gives the matrix, with each reflection's vector in
// place of those zeros, and the reflections' scales. An offset of 0 is QR. An offset of 1 reflects the
// columns as well as the rows, which gives the Hessenberg form.
Values Householder(Value a, int64_t offset);

// The first columns of the product of QR's reflections, as many as `vectors` has.
Value ProductOfReflections(Value vectors, Value scales);

// For a matrix's elements: their row as a column vector, and their column as a row vector.
Value RowsIn(Value a);
Value ColumnsIn(Value a);

}  // namespace runnel::stablehlo
