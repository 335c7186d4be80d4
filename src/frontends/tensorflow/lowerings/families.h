// The one header that a file of lowerings includes. Each adds its ops by a call, so that a static link cannot
// drop one.
#pragma once

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/shapes.h"
#include "frontends/tensorflow/lowering.h"
#include "graph/core_ops.h"

namespace runnel {

// array/
void AddBlocksLowerings(Lowerings& ops);
void AddDiagonalsLowerings(Lowerings& ops);
void AddEdgesLowerings(Lowerings& ops);
void AddGatherLowerings(Lowerings& ops);
void AddRaggedLowerings(Lowerings& ops);
void AddRearrangeLowerings(Lowerings& ops);
void AddSearchLowerings(Lowerings& ops);
void AddSliceLowerings(Lowerings& ops);
void AddSparseArithmeticLowerings(Lowerings& ops);
void AddSparseLayoutLowerings(Lowerings& ops);
void AddSparseSetsLowerings(Lowerings& ops);
void AddOtherArrayLowerings(Lowerings& ops);

// audio/
void AddAudioLowerings(Lowerings& ops);

// data/
void AddDataLowerings(Lowerings& ops);

// flow/
void AddFlowBasicLowerings(Lowerings& ops);
void AddDerivativesLowerings(Lowerings& ops);
void AddFunctionalLowerings(Lowerings& ops);
void AddOtherFlowLowerings(Lowerings& ops);

// image/
void AddBoxesLowerings(Lowerings& ops);
void AddResizeLowerings(Lowerings& ops);
void AddOtherImageLowerings(Lowerings& ops);

// linalg/
void AddFactorsLowerings(Lowerings& ops);
void AddSolveLowerings(Lowerings& ops);

// lists/
void AddListBulkLowerings(Lowerings& ops);
void AddOtherListsLowerings(Lowerings& ops);

// math/
void AddArithmeticLowerings(Lowerings& ops);
void AddEinsumLowerings(Lowerings& ops);
void AddFourierLowerings(Lowerings& ops);
void AddLogicLowerings(Lowerings& ops);
void AddReduceLowerings(Lowerings& ops);
void AddSegmentsLowerings(Lowerings& ops);
void AddTranscendentalLowerings(Lowerings& ops);
void AddOtherMathLowerings(Lowerings& ops);

// nn/
void AddActivationsLowerings(Lowerings& ops);
void AddConvLowerings(Lowerings& ops);
void AddDataFormatLowerings(Lowerings& ops);
void AddFractionalPoolLowerings(Lowerings& ops);
void AddNormalizationLowerings(Lowerings& ops);
void AddPoolLowerings(Lowerings& ops);
void AddRecurrentLowerings(Lowerings& ops);
void AddSoftmaxLowerings(Lowerings& ops);
void AddTopKLowerings(Lowerings& ops);
void AddOtherNnLowerings(Lowerings& ops);

// quantized/
void AddEightBitLowerings(Lowerings& ops);
void AddFakeQuantLowerings(Lowerings& ops);
void AddQuantizeLowerings(Lowerings& ops);

// random/
void AddBoundedNormalLowerings(Lowerings& ops);
void AddRejectionLowerings(Lowerings& ops);
void AddSamplersLowerings(Lowerings& ops);
void AddStreamsLowerings(Lowerings& ops);
void AddOtherRandomLowerings(Lowerings& ops);

// state/
void AddOptimizersLowerings(Lowerings& ops);
void AddUpdatesLowerings(Lowerings& ops);
void AddVariablesLowerings(Lowerings& ops);
void AddOtherStateLowerings(Lowerings& ops);

// text/
void AddExamplesLowerings(Lowerings& ops);
void AddOtherTextLowerings(Lowerings& ops);

// tpu/
void AddTpuLowerings(Lowerings& ops);
void AddCallModuleLowerings(Lowerings& ops);
void AddXlaArrayLowerings(Lowerings& ops);

}  // namespace runnel
