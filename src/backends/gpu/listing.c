#include "backends/gpu/listing.h"

#include <stdio.h>

#include "base/child_process.h"
#include "base/numbers.h"

enum { MOST_CARDS = 32 };

convolt_device_info cv_describe_card(cv_gpu_vendor vendor, int ordinal, const cv_gpu *gpu) {
    convolt_device_info info = {.usable = gpu != NULL};
    snprintf(info.name, sizeof info.name, ordinal < 0 ? "%s" : "%s:%d",
             vendor == CV_VENDOR_CUDA ? "cuda" : "musa", ordinal);
    if (gpu)
        snprintf(info.description, sizeof info.description, "%s, %s kernels",
                 cv_gpu_describe(gpu)->name, cv_gpu_describe(gpu)->tier);
    else
        snprintf(info.description, sizeof info.description, "%s", convolt_error_message());
    return info;
}

typedef struct {
    cv_gpu_vendor vendor;
    int count;
    convolt_device_info cards[MOST_CARDS];
} listing;

static void fill_listing(void *bytes) {
    listing *list = bytes;
    if (cv_gpu_count(list->vendor, &list->count) != CONVOLT_OK) {
        list->cards[0] = cv_describe_card(list->vendor, -1, NULL);
        list->count = 1;
        return;
    }
    list->count = (int)cv_min(list->count, MOST_CARDS);
    for (int ordinal = 0; ordinal < list->count; ordinal++) {
        cv_gpu *gpu = NULL;
        cv_gpu_open(list->vendor, ordinal, &gpu);
        list->cards[ordinal] = cv_describe_card(list->vendor, ordinal, gpu);
        cv_gpu_close(gpu);
    }
}

/* A driver that has been started is lost to the children that the process forks later, so a child
 * starts it instead. */
size_t cv_list_cards(cv_gpu_vendor vendor, convolt_device_info *devices, size_t capacity) {
    listing list = {.vendor = vendor};
    if (!cv_gpu_driver_is_dormant(vendor) || !cv_fill_in_child(fill_listing, &list, sizeof list)) {
        list.vendor = vendor;
        fill_listing(&list);
    }
    for (size_t i = 0; i < (size_t)list.count && i < capacity; i++)
        devices[i] = list.cards[i];
    return (size_t)list.count;
}
