#pragma once

#include "runnel/extend/status.h"

#define RETURN_IF_ERROR RUNNEL_RETURN_IF_ERROR
#define ASSIGN_OR_RETURN RUNNEL_ASSIGN_OR_RETURN
