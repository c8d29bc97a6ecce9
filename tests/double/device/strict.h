// The built-ins for clang's own GPU mode, which mcc derives from. It is for checking source only:
// unlike the host's compiler, it keeps the rules on what device code may call and declare.
#pragma once

#define MACHINE_PLACE __attribute__((device))
#pragma clang force_cuda_host_device begin
#include "builtins.h"
#pragma clang force_cuda_host_device end

#undef __device__
#undef __global__
#undef __shared__
#undef __forceinline__
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __launch_bounds__(threads) __attribute__((launch_bounds(threads)))
