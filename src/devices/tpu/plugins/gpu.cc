#include "devices/tpu/device.h"

RUNNEL_PLUGIN("gpu",
              [](const runnel::SessionOptions& options) { return runnel::tpu::MakeDevice("gpu", options); });
