/* Convolt: an inference engine for vision models.
 *
 * Open a model, create a session on a device, and run it. Functions that can fail return a
 * convolt_status, and convolt_error_message() then names the cause. The library never prints,
 * exits or aborts. */
#ifndef CONVOLT_H
#define CONVOLT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CONVOLT_API __attribute__((visibility("default")))
#define CONVOLT_VERSION "0.2.0"
#define CONVOLT_MAX_RANK 8

/* Errors */

typedef enum {
    CONVOLT_OK = 0,
    CONVOLT_INVALID_ARGUMENT, /* a wrong shape, type, name or option */
    CONVOLT_INVALID_MODEL,    /* a damaged or inconsistent file */
    CONVOLT_UNSUPPORTED,      /* an operator, attribute value or type that Convolt does not run */
    CONVOLT_IO_ERROR,
    CONVOLT_OUT_OF_MEMORY,
    CONVOLT_DEVICE_ERROR, /* a missing driver or compiler, or a failed driver call */
    CONVOLT_STOPPED,      /* by convolt_run_options.stop */
} convolt_status;

/* The cause of this thread's latest failure. Valid until the thread's next call. */
CONVOLT_API const char *convolt_error_message(void);

/* Tensors */

typedef enum {
    CONVOLT_FLOAT32,
    CONVOLT_FLOAT16,
    CONVOLT_FLOAT64,
    CONVOLT_INT64,
    CONVOLT_INT32,
    CONVOLT_INT8,
    CONVOLT_UINT8,
    CONVOLT_BOOL,
    CONVOLT_BFLOAT16,
    CONVOLT_INT16,
    CONVOLT_UINT16,
    CONVOLT_UINT32,
    CONVOLT_UINT64,
    CONVOLT_INT4, /* these two have a byte for each element, which reads as int8 or uint8 */
    CONVOLT_UINT4,
} convolt_type;

/* NumPy's or ml_dtypes' name for the type, such as "float32". */
CONVOLT_API const char *convolt_type_name(convolt_type type);
CONVOLT_API size_t convolt_type_size(convolt_type type);

typedef enum {
    CONVOLT_HOST,
    CONVOLT_DEVICE, /* the memory of the session's GPU */
} convolt_memory;

/* A dense, row-major array. */
typedef struct {
    convolt_type type;
    convolt_memory memory;
    int rank;
    int64_t dims[CONVOLT_MAX_RANK];
    void *data;
    size_t capacity; /* bytes available at `data`; read only where results are written */
} convolt_tensor;

/* Models */

typedef struct convolt_model convolt_model;

/* An input or output as the model declares it. */
typedef struct {
    const char *name;
    convolt_type type;
    int rank;                                /* -1 if the model does not say */
    int64_t dims[CONVOLT_MAX_RANK];          /* -1 where the size is dynamic */
    const char *dim_names[CONVOLT_MAX_RANK]; /* NULL where the size has no name */
} convolt_port;

typedef struct {
    const char *key;
    const char *value;
} convolt_property;

typedef struct {
    const char *format; /* "onnx" or "mnn" */
    const char *producer;
    const char *graph_name;
    const char *domain;
    const char *description;
    int64_t version;
    const convolt_port *inputs;
    size_t input_count;
    const convolt_port *outputs;
    size_t output_count;
    const convolt_property *properties;
    size_t property_count;
    size_t weight_bytes;
    const convolt_port *initializers; /* weights that a run may replace; see convolt_run_options */
    size_t initializer_count;
} convolt_model_info;

/* Reads a model; its content tells the format. Neither the file nor `bytes` is used afterwards. */
CONVOLT_API convolt_status convolt_model_open(const char *path, convolt_model **model);
CONVOLT_API convolt_status convolt_model_from_bytes(const void *bytes, size_t size,
                                                    convolt_model **model);
/* The result lives as long as the model. */
CONVOLT_API const convolt_model_info *convolt_model_describe(const convolt_model *model);
/* Gives `size` to each dynamic axis of an input that has this name or, with `by_denotation`, this
 * ONNX denotation, such as "DATA_BATCH". There may be none. Call it before making any session. */
CONVOLT_API convolt_status convolt_model_fix_size(convolt_model *model, const char *name,
                                                  bool by_denotation, int64_t size);
/* Sessions made from the model stay valid. */
CONVOLT_API void convolt_model_free(convolt_model *model);

/* Devices */

typedef struct {
    char name[32];         /* what convolt_options.device takes, such as "cuda:0" */
    char description[512]; /* the hardware, or why the device cannot be used */
    bool usable;
} convolt_device_info;

/* Fills up to `capacity` entries and returns how many devices there are. It starts no driver in
 * this process, so children that are forked afterwards can still use a GPU. */
CONVOLT_API size_t convolt_list_devices(convolt_device_info *devices, size_t capacity);
/* How many CPUs the process may keep busy, by its affinity and its cgroup's quota. */
CONVOLT_API int convolt_cpu_count(void);

/* Sessions */

typedef struct convolt_session convolt_session;

typedef enum {
    CONVOLT_FP32,
    CONVOLT_FP16, /* GPUs */
    CONVOLT_BF16, /* CPUs with AVX-512 BF16 */
} convolt_precision;

/* All zeros selects the defaults. */
typedef struct {
    const char *device; /* "auto" (or NULL), "cpu", "cuda[:N]", "musa[:N]" or "reference" */
    convolt_precision precision;
    int threads; /* 0: one for each CPU that the process may use */
    /* Whenever a shape is first planned, time each layer's candidate kernels and keep the winners
     * in the kernel cache. Later sessions use them whether or not they set this. */
    bool tune;
    /* On a GPU, a model of fixed shapes and a batch of 1 also takes larger batches, wherever
     * convolt_session_keeps_rows holds. */
    bool open_batch;
    /* Up to 1024. Runs that would wait for others are merged into batches of at most this many,
     * where the graph proves that rows stay apart. See docs/serving.md. 0 or 1: none are. */
    int64_t max_batch;
    int64_t reserved[13]; /* must be zeros; later options take their place */
} convolt_options;

/* `options` may be NULL. Any number of threads may use one session at once. */
CONVOLT_API convolt_status convolt_session_create(const convolt_model *model,
                                                  const convolt_options *options,
                                                  convolt_session **session);
/* As convolt_model_open and convolt_session_create, with a lower peak of memory. */
CONVOLT_API convolt_status convolt_session_open(const char *path, const convolt_options *options,
                                                convolt_session **session);
CONVOLT_API void convolt_session_free(convolt_session *session);

/* Both results live as long as the session. */
CONVOLT_API const convolt_model_info *convolt_session_model(const convolt_session *session);
CONVOLT_API const convolt_device_info *convolt_session_device(const convolt_session *session);
/* Why "auto" passed over a GPU that is present and took the CPU, or that `max_batch` has no effect;
 * otherwise NULL. Show it to the user. It lives as long as the session. */
CONVOLT_API const char *convolt_session_notice(const convolt_session *session);

/* Runs the model. `inputs` and `outputs` hold one tensor for each port, in the model's order.
 *
 * The run sets each output's type, rank and dims. An output whose `data` is NULL is allocated in
 * its `memory`; release it with convolt_tensor_free. Otherwise the result is written to `data`,
 * and a `capacity` that is too small is an error.
 *
 * On a GPU the work is queued on `stream` (NULL: the default stream). When every tensor is in
 * device memory the call does not wait, and the tensors must stay alive until the work is done.
 * It does wait where the model reads or writes by an index that might be out of range, so that it
 * can return that error. */
CONVOLT_API convolt_status convolt_session_run(convolt_session *session,
                                               const convolt_tensor *inputs, size_t input_count,
                                               convolt_tensor *outputs, size_t output_count,
                                               void *stream);

/* All zeros selects the defaults. */
typedef struct {
    /* Once another thread or a signal handler sets this, the run ends with CONVOLT_STOPPED: before
     * the next layer on a CPU, and before the next segment or step of a loop on a GPU. */
    const volatile bool *stop;
    /* For each of the model's `initializers`, a tensor to use in its place, or NULL. */
    const convolt_tensor *const *initializers;
} convolt_run_options;

/* As convolt_session_run. `options` may be NULL. */
CONVOLT_API convolt_status convolt_session_run_with(convolt_session *session,
                                                    const convolt_tensor *inputs,
                                                    size_t input_count, convolt_tensor *outputs,
                                                    size_t output_count, void *stream,
                                                    const convolt_run_options *options);

/* Whether a batch of these types and shapes may stand for a run of each row alone. `batched` says
 * which inputs have rows along their first axis (NULL: all); the rows share the others.
 *
 * `apart` is set if the graph proves that every output has those rows along its first axis, and
 * that row i depends on no other row, nor on i or on the number of rows. It is never set for fewer
 * than two rows. Nothing is run or compiled, and the inputs need no data. */
CONVOLT_API convolt_status convolt_session_keeps_rows(const convolt_session *session,
                                                      const convolt_tensor *inputs,
                                                      size_t input_count, const bool *batched,
                                                      bool *apart);

/* Fills a port for each output: the model's own, with the types, sizes and names of sizes that the
 * graph shows at a few sizes of its inputs. Strings live as long as the session. */
CONVOLT_API convolt_status convolt_session_infer_outputs(const convolt_session *session,
                                                         convolt_port *outputs);

/* One kernel of a plan: a layer, or several fused ones. */
typedef struct {
    const char *name;      /* from the model */
    const char *operators; /* such as "conv+add+relu" */
    const char *kernel;    /* what runs it, such as "sm_90 128x64" */
    int rank;              /* of the result */
    const int64_t *dims;
    double arithmetic;   /* floating-point operations */
    double bytes;        /* least traffic to and from memory */
    double microseconds; /* 0 unless timed */

    /* What its first operator multiplies and adds in, and how its result is stored. */
    convolt_type operand_type, sum_type, result_type;
    double estimated_microseconds; /* by the planner; 0 if it made no estimate */
    bool is_tuned;                 /* its kernel was chosen by a measurement */
} convolt_layer;

/* `layer` is valid during the call only. */
typedef void (*convolt_layer_visitor)(const convolt_layer *layer, void *context);

/* Visits the layers that would run for these inputs, in order, timing each if `timed`.
 * `working_bytes` (may be NULL) receives the memory that a run needs for intermediate values. */
CONVOLT_API convolt_status convolt_session_profile(convolt_session *session,
                                                   const convolt_tensor *inputs, size_t input_count,
                                                   bool timed, convolt_layer_visitor visit,
                                                   void *context, size_t *working_bytes);

/* Checking a device */

/* Its strings live as long as the model. */
typedef struct {
    bool passed;      /* every output is within `tolerance` */
    double tolerance; /* the one that was used */

    /* The first layer that departs from `reference`. NULL if the check passed, or if no layer's
     * result departs when it is looked at. */
    const char *layer;
    const char *operation; /* such as "conv" */
    const char *value;     /* the model's name for the layer's result */
    double layer_error;
    bool overflows; /* what the layer takes or makes is too large for fp16 */
} convolt_check_report;

/* Runs the model as `options` say and on `reference`, from inputs in host memory. An error is the
 * L2 norm of the difference over that of the reference; it is infinite if shapes, infinities or
 * NaNs differ. `output_errors` (may be NULL) receives one for each output. A `tolerance` of 0
 * selects 1e-4 for fp32, 1e-2 for fp16 and 5e-2 for bf16. */
CONVOLT_API convolt_status convolt_model_check(const convolt_model *model,
                                               const convolt_options *options,
                                               const convolt_tensor *inputs, size_t input_count,
                                               double tolerance, double *output_errors,
                                               convolt_check_report *report);

/* Device memory and streams */

/* Sets `data` and `capacity` to fit the tensor's type, dims and memory. Device memory is ready
 * in the order of `stream`. */
CONVOLT_API convolt_status convolt_tensor_allocate(convolt_session *session, convolt_tensor *tensor,
                                                   void *stream);
/* Releases what the library allocated, after the work queued on `stream`. `session` may be NULL
 * for host memory. */
CONVOLT_API void convolt_tensor_free(convolt_session *session, convolt_tensor *tensor,
                                     void *stream);
/* Copies the elements of `source` to `target->data`. A `capacity` there that is too small, and not
 * 0, is an error. Waits if either is in host memory. */
CONVOLT_API convolt_status convolt_tensor_copy(convolt_session *session, convolt_tensor *target,
                                               const convolt_tensor *source, void *stream);

/* Waits for all that the process has queued on the session's GPU, on any stream. A session on the
 * CPU has nothing to wait for. */
CONVOLT_API convolt_status convolt_device_wait(convolt_session *session);

/* A point in a GPU stream. Free each event before its session. */
typedef struct convolt_event convolt_event;

CONVOLT_API convolt_status convolt_event_record(convolt_session *session, void *stream,
                                                convolt_event **event);
CONVOLT_API convolt_status convolt_event_query(convolt_session *session, convolt_event *event,
                                               bool *reached);
/* Blocks the calling thread until the event is reached. */
CONVOLT_API convolt_status convolt_event_wait(convolt_session *session, convolt_event *event);
/* Makes later work on `stream` wait for the event, without blocking the caller. */
CONVOLT_API convolt_status convolt_stream_wait(convolt_session *session, void *stream,
                                               convolt_event *event);
CONVOLT_API void convolt_event_free(convolt_session *session, convolt_event *event);

/* Images */

#define CONVOLT_MAX_IMAGE_SIDE 65535

/* Alpha is ignored. */
typedef enum {
    CONVOLT_RGB,
    CONVOLT_BGR,
    CONVOLT_RGBA,
    CONVOLT_BGRA,
    CONVOLT_GREY,
    CONVOLT_NV12, /* a plane of Y, and one of U and V in pairs, for each 2x2 pixels */
    CONVOLT_I420, /* planes of Y, U and V, the last two for each 2x2 pixels */
    CONVOLT_JPEG, /* a file that is still to be decoded: see convolt_session_takes_jpeg */
} convolt_pixel_format;

/* What Y, U and V stand for. Y runs from 16 to 235 unless the range is full. */
typedef enum {
    CONVOLT_BT601,
    CONVOLT_BT709,
    CONVOLT_BT601_FULL,
    CONVOLT_BT709_FULL,
} convolt_yuv;

/* Rows of 8-bit pixels, from the top. */
typedef struct {
    const uint8_t *pixels;
    int width, height;
    size_t row_bytes; /* from one row to the next; 0: no gap between rows */
    convolt_pixel_format format;
    convolt_memory memory;

    /* For NV12 and I420, whose `pixels` are the plane of Y. */
    convolt_yuv yuv;
    const uint8_t *chroma[2]; /* UV, or U and V; NULL: right after the plane before */
    size_t chroma_row_bytes;  /* 0: `row_bytes` for NV12, and half of it for I420 */

    /* For JPEG, whose `pixels` are the file, and whose size is that of the upright image. */
    size_t file_bytes;
    int orientation;
} convolt_image;

typedef enum {
    CONVOLT_NO_JPEG,         /* the session is not on an NVIDIA GPU, or there is no nvJPEG */
    CONVOLT_JPEG_BY_KERNELS, /* slower than a few cores of a CPU */
    CONVOLT_JPEG_BY_HARDWARE,
} convolt_jpeg_decoder;

/* How the session's GPU decodes JPEG files. The first call starts nvJPEG, in up to a second. */
CONVOLT_API convolt_jpeg_decoder convolt_session_jpeg_decoder(convolt_session *session);
/* Whether the session's GPU will decode this JPEG file. If so, sets an image that borrows `bytes`,
 * and is decoded whenever this session pre-processes it; many at once go fastest. Otherwise decode
 * the file yourself: it is damaged or of another kind, or there is no decoder.
 * `orientation` is the file's EXIF orientation, from 1 to 8, or 0 to leave it as it is stored. */
CONVOLT_API bool convolt_session_takes_jpeg(convolt_session *session, const uint8_t *bytes,
                                            size_t size, int orientation, convolt_image *image);

/* Writes an image in host memory as dense rows of RGB. */
CONVOLT_API convolt_status convolt_image_to_rgb(const convolt_image *image, uint8_t *rgb);

typedef enum {
    CONVOLT_STRETCH,
    CONVOLT_CROP,      /* keep the proportions, cover the input, and cut the edges evenly */
    CONVOLT_LETTERBOX, /* keep the proportions, and centre the whole image on `fill` */
    CONVOLT_CORNER,    /* as a letterbox, but with the image in the top left corner */
} convolt_resize;

/* How pixels become an input: a bilinear resize, then (pixel * scale - mean) / std.
 * All zeros selects the defaults. */
typedef struct {
    convolt_resize resize;
    bool no_antialias;     /* resize as OpenCV does, and not as Pillow does */
    int width, height;     /* where the model leaves them open; 0: the image's own */
    double crop_fraction;  /* of the shorter side that a crop keeps; 0 means 1 */
    float fill;            /* a grey level, from 0 to 255 */
    float scale;           /* 0 means 1/255, or 1 for a uint8 input */
    float mean[3], std[3]; /* in the model's channel order; a std of 0 means 1 */
    bool bgr;              /* the model takes blue first */
} convolt_preprocess;

/* Turns `count` images into a batch for the model's input number `input`, on the session's
 * device. That input is [N, C, H, W] or [N, H, W, C], with 1 or 3 channels of float32, float16 or
 * uint8. `options` may be NULL.
 *
 * The call sets the batch's type, rank, dims and memory. If its `data` is NULL it is allocated;
 * release it with convolt_tensor_free. Otherwise it must be on the session's device, with enough
 * `capacity`. Work is queued on `stream`; images in host memory are not used after the call. */
CONVOLT_API convolt_status convolt_session_preprocess(convolt_session *session, size_t input,
                                                      const convolt_preprocess *options,
                                                      const convolt_image *images, size_t count,
                                                      convolt_tensor *batch, void *stream);
/* Only sets the batch's type, rank, dims and memory. */
CONVOLT_API convolt_status convolt_session_describe_batch(const convolt_session *session,
                                                          size_t input,
                                                          const convolt_preprocess *options,
                                                          const convolt_image *images, size_t count,
                                                          convolt_tensor *batch);

typedef struct {
    int64_t x, y, width, height;
} convolt_rectangle;

/* Where the whole image lies in an input of `width` by `height`, for mapping results back to it.
 * A crop reaches past the input's edges. */
CONVOLT_API convolt_status convolt_preprocess_place(const convolt_preprocess *options,
                                                    int image_width, int image_height, int width,
                                                    int height, convolt_rectangle *place);

/* Detecting objects */

typedef struct convolt_detector convolt_detector;

/* All zeros selects the defaults. */
typedef struct {
    /* "yolov5", "yolov8", "yolox", "detr" or "rtdetr". NULL: what the model's metadata says. */
    const char *family;
    float min_score;    /* that a detection must exceed; 0 means 0.25 */
    float max_overlap;  /* the IoU above which the weaker box of a class goes; 0: the family's */
    int max_detections; /* for each image; 0 means 300 */
} convolt_detector_options;

typedef struct {
    const char *family;
    const char *const *labels; /* by class, from the model's metadata */
    size_t label_count;        /* 0 if the model names no classes */
    size_t class_count;        /* 0 if the model does not declare it */
    size_t max_detections;
    convolt_preprocess preprocess; /* the family's usual */
} convolt_detector_info;

typedef struct {
    int class_index;
    float score;
    float box[4]; /* left, top, right and bottom, in the image's own pixels and within it */
} convolt_detection;

/* Either kind of options may be NULL. Any number of threads may use one detector at once. */
CONVOLT_API convolt_status convolt_detector_create(const convolt_model *model,
                                                   const convolt_options *options,
                                                   const convolt_detector_options *detector_options,
                                                   convolt_detector **detector);
CONVOLT_API void convolt_detector_free(convolt_detector *detector);
/* Both results live as long as the detector. The session serves for its device and its memory. */
CONVOLT_API const convolt_detector_info *
convolt_detector_describe(const convolt_detector *detector);
CONVOLT_API convolt_session *convolt_detector_session(const convolt_detector *detector);

/* Finds the objects in `count` images, on `stream`, and waits for them. Image i has `counts[i]`,
 * best first, from `detections[i * max_detections]` on. `preprocess` may be NULL, for the usual. */
CONVOLT_API convolt_status convolt_detector_run(convolt_detector *detector,
                                                const convolt_preprocess *preprocess,
                                                const convolt_image *images, size_t count,
                                                convolt_detection *detections, size_t *counts,
                                                void *stream);

/* Quantising */

/* Inputs like those that the model will meet. Each sample is read several times. */
typedef struct {
    size_t count; /* 10 or more; about 100 is usual */
    /* Sets a tensor in host memory for each of the model's inputs, valid until the next call.
     * Returning false ends the work with CONVOLT_STOPPED. */
    bool (*read)(void *context, size_t index, convolt_tensor *inputs);
    void *context;
} convolt_samples;

/* All zeros selects the defaults. */
typedef struct {
    const char *type; /* "int8" (or NULL), or "fp8" */
    double tolerance; /* layers stay in float until the report's `error` is within it */
    /* Optional. Told how far each stage has come. Returning false ends the work, as above. */
    bool (*progress)(void *context, const char *stage, size_t done, size_t total);
    void *context;
    int64_t reserved[8]; /* must be zeros */
} convolt_quantize_options;

typedef struct {
    const char *name;
    double error; /* with this layer alone in 8 bits; NaN if it is of a kind that cannot be */
} convolt_float_layer;

/* Errors, agreement and times are measured on the samples that were held out of calibration. */
typedef struct {
    size_t calibrated, held_out;
    size_t quantized_layer_count, float_layer_count;
    const convolt_float_layer *float_layers;
    /* Of the last layers' results: the root mean square error over the standard deviation. */
    double error, tolerance;
    double agreement; /* the share of top-1 answers that are float's; NaN unless it classifies */
    double float_microseconds, quantized_microseconds; /* for one sample */
    size_t file_bytes;
} convolt_quantize_report;

/* Writes the float32 ONNX model at `path` to `output` as a QDQ model, whole or not at all. Either
 * kind of options may be NULL, and so may `report`. */
CONVOLT_API convolt_status convolt_quantize(const char *path, const convolt_samples *samples,
                                            const char *output, const convolt_options *options,
                                            const convolt_quantize_options *quantize_options,
                                            convolt_quantize_report **report);
CONVOLT_API void convolt_quantize_report_free(convolt_quantize_report *report);

#ifdef __cplusplus
}
#endif
#endif
