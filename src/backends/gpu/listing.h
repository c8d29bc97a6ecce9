/* Describes the cards, as convolt_list_devices does. */
#pragma once

#include "backends/gpu/drivers/gpu.h"

/* A NULL `gpu` is one that could not be opened, for the reason in the error message. */
convolt_device_info cv_describe_card(cv_gpu_vendor vendor, int ordinal, const cv_gpu *gpu);
size_t cv_list_cards(cv_gpu_vendor vendor, convolt_device_info *devices, size_t capacity);
