// Runnel runs TensorFlow's models without TensorFlow. This header is all that a program includes, and there
// is no start-up call. Begin with model.h.
#pragma once

#include "runnel/dataset.h"
#include "runnel/derivatives.h"
#include "runnel/distributed.h"
#include "runnel/dlpack.h"
#include "runnel/dtype.h"
#include "runnel/extend/custom_op.h"
#include "runnel/gradient.h"
#include "runnel/graph_builder.h"
#include "runnel/graph_def.h"
#include "runnel/inventory.h"
#include "runnel/model.h"
#include "runnel/options.h"
#include "runnel/shape.h"
#include "runnel/tensor.h"
#include "runnel/training.h"
