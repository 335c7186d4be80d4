// Runnel runs TensorFlow's models without TensorFlow. This header is all that a program includes, and there
// is no start-up call. Begin with model.h. It leaves out only testing.h, and what a device's author needs in
// extend/.
#pragma once

#include "runnel/active.h"
#include "runnel/dataset.h"
#include "runnel/derivatives.h"
#include "runnel/differentiable.h"
#include "runnel/distributed.h"
#include "runnel/dlpack.h"
#include "runnel/dtype.h"
#include "runnel/extend/custom_op.h"
#include "runnel/feeds.h"
#include "runnel/files.h"
#include "runnel/gradient.h"
#include "runnel/graph_builder.h"
#include "runnel/graph_def.h"
#include "runnel/inventory.h"
#include "runnel/model.h"
#include "runnel/options.h"
#include "runnel/profile.h"
#include "runnel/scalar.h"
#include "runnel/shape.h"
#include "runnel/simd4.h"
#include "runnel/status_error.h"
#include "runnel/tensor.h"
#include "runnel/tensor_io.h"
#include "runnel/training.h"
