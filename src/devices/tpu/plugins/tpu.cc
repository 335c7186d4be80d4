#include "devices/tpu/device.h"

RUNNEL_PLUGIN("tpu",
              [](const runnel::SessionOptions& options) { return runnel::tpu::MakeDevice("tpu", options); });
