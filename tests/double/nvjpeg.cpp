// The stand-in for libnvjpeg. libjpeg decodes, and the pixels go through the stand-in driver.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <jpeglib.h>

#include "backends/gpu/drivers/nvjpeg_api.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define API(name) EXPORT int nvjpeg##name

namespace {

enum { SUCCESS = 0, INVALID_PARAMETER = 2, EXECUTION_FAILED = 6, ARCH_MISMATCH = 7 };
constexpr unsigned LONGEST_SIDE = 16384;

std::atomic<long> decoded, batches, outstanding;

struct Handle {
    int (*copy)(void *, const void *, size_t, void *);
};

struct Parser {
    bool is_supported;
};

struct State {
    int batch_size;
};

template <class T>
int create(void **handle, T object) {
    *handle = new T(object);
    outstanding++;
    return SUCCESS;
}

template <class T>
int destroy(void *handle) {
    delete static_cast<T *>(handle);
    outstanding--;
    return SUCCESS;
}

// Like the hardware, it says nothing of a damaged scan.
struct File : jpeg_decompress_struct {
    jpeg_error_mgr errors;

    File(const unsigned char *bytes, size_t size) {
        err = jpeg_std_error(&errors);
        errors.emit_message = [](j_common_ptr, int) {};
        jpeg_create_decompress(this);
        jpeg_mem_src(this, bytes, size);
        jpeg_read_header(this, TRUE);
    }

    ~File() {
        jpeg_destroy_decompress(this);
    }
};

} // namespace

// For tests

EXPORT long double_jpegs_decoded() {
    return decoded;
}

EXPORT long double_jpeg_batches() {
    return batches;
}

EXPORT long double_outstanding() {
    return outstanding;
}

// There are hardware decoders if the first card's architecture is 90.
API(CreateEx)(int backend, void *, void *, unsigned, void **handle) {
    const char *architecture = getenv("CONVOLT_DOUBLE_ARCH");
    if (backend == CV_NVJPEG_HARDWARE && architecture && atoi(architecture) != 90)
        return ARCH_MISMATCH;
    void *driver = dlopen(getenv("CONVOLT_CUDA_DRIVER"), RTLD_LAZY);
    auto copy = reinterpret_cast<decltype(Handle::copy)>(dlsym(driver, "cuMemcpyHtoDAsync_v2"));
    return create(handle, Handle{copy});
}

API(Destroy)(void *handle) {
    return destroy<Handle>(handle);
}

API(JpegStreamCreate)(void *, void **parser) {
    return create(parser, Parser{});
}

API(JpegStreamDestroy)(void *parser) {
    return destroy<Parser>(parser);
}

API(JpegStreamParseHeader)(void *, const unsigned char *bytes, size_t size, void *parser) {
    File file(bytes, size);
    static_cast<Parser *>(parser)->is_supported =
        file.image_width <= LONGEST_SIDE && file.image_height <= LONGEST_SIDE;
    return SUCCESS;
}

API(DecodeBatchedSupported)(void *, void *parser, int *refusal) {
    *refusal = !static_cast<Parser *>(parser)->is_supported;
    return SUCCESS;
}

API(JpegStateCreate)(void *, void **state) {
    return create(state, State{});
}

API(JpegStateDestroy)(void *state) {
    return destroy<State>(state);
}

API(DecodeBatchedInitialize)(void *, void *state, int batch_size, int, int format) {
    static_cast<State *>(state)->batch_size = batch_size;
    return batch_size > 0 && format == CV_NVJPEG_PACKED_RGB ? SUCCESS : INVALID_PARAMETER;
}

API(DecodeBatched)
(void *handle, void *state, const unsigned char *const *files, const size_t *sizes,
 cv_nvjpeg_image *targets, void *stream) {
    int count = static_cast<State *>(state)->batch_size;
    for (int i = 0; i < count; i++) {
        File file(files[i], sizes[i]);
        size_t row_bytes = targets[i].row_bytes[0];
        if (row_bytes < 3 * size_t{file.image_width})
            return INVALID_PARAMETER;
        std::vector<unsigned char> pixels(row_bytes * file.image_height);
        file.out_color_space = JCS_RGB;
        file.dct_method = JDCT_FLOAT; // so that, as on a card, a few pixels differ
        jpeg_start_decompress(&file);
        for (JSAMPROW row = pixels.data(); file.output_scanline < file.output_height;
             row += row_bytes)
            jpeg_read_scanlines(&file, &row, 1);
        if (static_cast<Handle *>(handle)->copy(targets[i].planes[0], pixels.data(), pixels.size(),
                                                stream))
            return EXECUTION_FAILED;
    }
    decoded += count;
    batches++;
    return count > 0 ? SUCCESS : INVALID_PARAMETER;
}
