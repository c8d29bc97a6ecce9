/* Constants on the device, shared by a session's plans. */
#include <string.h>

#include "backends/gpu/gpu_backend.h"
#include "base/numbers.h"

static cv_status acquire(cv_gpu_backend *backend, cv_gpu_executable *executable, uint64_t key,
                         cv_packed **packed) {
    CV_TRY(cv_weight_cache_acquire(&backend->weights, key, packed));
    executable->weights[executable->weight_count++] = *packed;
    return CONVOLT_OK;
}

/* `*memory` is the caller's to free, also after a failure. */
static cv_status upload(cv_gpu_backend *backend, const cv_tensor *tensor, void **memory) {
    size_t bytes = cv_tensor_bytes(tensor);
    void *stream = backend->packing_stream;
    CV_TRY(cv_gpu_allocate_on(backend->gpu, bytes + CV_GPU_SLACK, stream, memory));
    if (bytes == 0)
        return CONVOLT_OK;
    return cv_gpu_copy(backend->gpu, *memory, CONVOLT_DEVICE, tensor->data, CONVOLT_HOST, bytes,
                       stream);
}

static void discard(cv_gpu_backend *backend, void *memory) {
    if (memory)
        cv_gpu_free_on(backend->gpu, memory, backend->packing_stream);
}

cv_status cv_gpu_constant_address(cv_gpu_backend *backend, cv_gpu_executable *executable,
                                  const cv_address *address, uint64_t *word) {
    cv_packed *packed = address->kind == CV_AT_PACKED ? address->packer->packed : NULL;
    if (!packed) {
        const uint64_t *id = &address->constant->id;
        CV_TRY(acquire(backend, executable, cv_hash(CV_HASH_SEED, id, sizeof *id), &packed));
    }
    /* After a failure the executable is released, and with it the entry that it made. */
    if (!packed->data)
        CV_TRY(upload(backend, address->constant, &packed->data));
    *word = (uint64_t)(uintptr_t)packed->data + (uint64_t)address->offset;
    return CONVOLT_OK;
}

/* The source and the arguments together decide the packed form. */
static uint64_t packing_key(const cv_kernel *packer) {
    uint64_t key = cv_hash(CV_HASH_SEED, packer->source.chars, packer->source.length);
    key = cv_hash(key, packer->sizes, (size_t)packer->size_count * sizeof(int64_t));
    for (int i = 0; i < packer->pointer_count; i++)
        if (packer->pointers[i].kind == CV_AT_CONSTANT)
            key = cv_hash(key, &packer->pointers[i].constant->id, sizeof(uint64_t));
    return key;
}

static cv_status pack(cv_gpu_backend *backend, const cv_kernel *packer, cv_gpu_kernel *compiled,
                      void **originals) {
    uint64_t words[CV_MAX_POINTERS + CV_MAX_SIZES];
    CV_TRY(cv_gpu_allocate_on(backend->gpu, packer->packed_bytes + CV_GPU_SLACK,
                              backend->packing_stream, &packer->packed->data));
    for (int i = 0; i < packer->pointer_count; i++) {
        const cv_address *address = &packer->pointers[i];
        if (address->kind == CV_AT_CONSTANT)
            CV_TRY(upload(backend, address->constant, &originals[i]));
        void *memory = originals[i] ? originals[i] : packer->packed->data;
        words[i] = (uint64_t)(uintptr_t)memory + (uint64_t)address->offset;
    }
    memcpy(words + packer->pointer_count, packer->sizes,
           (size_t)packer->size_count * sizeof *words);
    cv_gpu_launch launch = {.kernel = compiled,
                            .grid = {packer->blocks, 1, 1},
                            .threads = packer->threads,
                            .arguments = words,
                            .argument_bytes = (size_t)(packer->pointer_count + packer->size_count) *
                                              sizeof *words};
    return cv_gpu_launch_kernel(backend->gpu, &launch, backend->packing_stream);
}

cv_status cv_gpu_pack_weights(cv_gpu_backend *backend, cv_gpu_executable *executable,
                              cv_kernel *packer, cv_gpu_kernel *compiled) {
    CV_TRY(acquire(backend, executable, packing_key(packer), &packer->packed));
    if (packer->packed->data)
        return CONVOLT_OK;
    void *originals[CV_MAX_POINTERS] = {0};
    cv_status status = pack(backend, packer, compiled, originals);
    for (int i = 0; i < packer->pointer_count; i++)
        discard(backend, originals[i]);
    return status;
}

void cv_gpu_release_weights(cv_gpu_backend *backend, cv_gpu_executable *executable) {
    for (int i = 0; i < executable->weight_count; i++)
        discard(backend, cv_weight_cache_release(&backend->weights, executable->weights[i]));
}
