// A thread's place in the tensor cores' layouts: four threads, a quad, share each row of a warp.
#pragma once

DEVICE int quad_lane() {
    return threadIdx.x % 4;
}

DEVICE int row_in_warp() {
    return threadIdx.x % 32 / 4;
}
