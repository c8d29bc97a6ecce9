/* NVIDIA's architectures, as sets of capabilities. */
#pragma once

#include "backends/gpu/drivers/gpu.h"

/* Sets `tier` and `capabilities` for the card's architecture. A later one than any known is taken
 * for the latest, and an earlier one is portable. */
void cv_set_nvidia_tier(cv_gpu_info *info);
/* Takes away whatever the tier that CONVOLT_GPU_TIER names does not have, shared memory too. */
cv_status cv_lower_tier_if_asked(cv_gpu_info *info);
