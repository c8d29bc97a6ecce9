#include "samples.h"

#include <sys/stat.h>
#include <unistd.h>

#include "npy.h"
#include "tensors.h"
#include "video.h"

enum { MOST_PIXEL_BYTES = 4 };

static const convolt_port *port_of(const sampler *sampler) {
    return &convolt_session_model(sampler->session)->inputs[sampler->input];
}

bool sample_from_image(const sampler *sampler, convolt_image image, sample *sample) {
    if (sampler->keeps_images) {
        sample->image = image;
        return true;
    }
    bool made = check(convolt_session_preprocess(sampler->session, sampler->input,
                                                 &sampler->options->preprocess, &image, 1,
                                                 &sample->tensor, NULL));
    free((void *)image.pixels);
    return made;
}

static convolt_pixel_format format_for(int64_t channels, bool bgr) {
    if (channels == 1)
        return CONVOLT_GREY;
    if (channels == 3)
        return bgr ? CONVOLT_BGR : CONVOLT_RGB;
    return bgr ? CONVOLT_BGRA : CONVOLT_RGBA;
}

convolt_image image_of_picture(const picture *picture) {
    return (convolt_image){picture->pixels, picture->width, picture->height,
                           .format = format_for(picture->channels, false)};
}

/* Where nothing fixes the input's size, the tensor grows with the image. */
static void expect_pixels(void *context, size_t count) {
    const sampler *sampler = context;
    bool grows = !sampler->keeps_images && needs_shape(port_of(sampler)) &&
                 !sampler->options->preprocess.width;
    if (sampler->expect)
        sampler->expect(sampler->context, count * (MOST_PIXEL_BYTES + grows * sizeof(float[3])));
}

static bool keep_jpeg(const sampler *sampler, const file_content *content, sample *sample) {
    if (!sampler->least_decoder ||
        convolt_session_jpeg_decoder(sampler->session) < sampler->least_decoder)
        return false;
    int orientation = picture_jpeg_orientation(content->bytes, content->size);
    convolt_image image;
    bool kept = orientation &&
                convolt_session_takes_jpeg(sampler->session, content->bytes, content->size,
                                           orientation, &image) &&
                (sampler->keeps_images ||
                 convolt_session_describe_batch(sampler->session, sampler->input,
                                                &sampler->options->preprocess, &image, 1,
                                                &sample->tensor) == CONVOLT_OK);
    if (kept)
        sample->image = image;
    return kept;
}

static bool take_picture(const sampler *sampler, const file_content *content, sample *sample) {
    decoding job = {content->bytes, content->size, expect_pixels, .context = (void *)sampler};
    if (!refuse_video(content->bytes, content->size))
        return false;
    if (!picture_decode(&job))
        return fail("%s", job.failure);
    return sample_from_image(sampler, image_of_picture(&job.picture), sample);
}

/* An array of [H, W] or [H, W, C] is an image if the model wants a batch. Gives 0 for any other. */
static int64_t count_channels(const convolt_tensor *array, const convolt_port *port) {
    int64_t channels = array->rank == 2 ? 1 : array->rank == 3 ? array->dims[2] : 0;
    bool fits = port->rank == 4 && (array->dims[0] | array->dims[1]) <= INT32_MAX;
    return fits && (channels == 1 || channels == 3 || channels == 4) ? channels : 0;
}

static bool take_array(const sampler *sampler, const file_content *content, sample *sample) {
    convolt_tensor array;
    if (!npy_decode(sampler->session, content, &array))
        return false;
    int64_t channels = count_channels(&array, port_of(sampler));
    if (!sampler->keeps_images &&
        (!channels || (array.type != CONVOLT_UINT8 && array.type == port_of(sampler)->type))) {
        sample->tensor = array;
        return true;
    }
    bool taken = false;
    if (channels && array.type == CONVOLT_UINT8) {
        convolt_image image = {
            memcpy(allocate(tensor_bytes(&array), 1), array.data, tensor_bytes(&array)),
            (int)array.dims[1], (int)array.dims[0],
            .format = format_for(channels, sampler->options->bgr_arrays)};
        taken = sample_from_image(sampler, image, sample);
    } else {
        set_failure("an image must have uint8 pixels, as [H, W] or [H, W, C], not %s %s",
                    convolt_type_name(array.type), dims_text(array.dims, array.rank).chars);
    }
    convolt_tensor_free(sampler->session, &array, NULL);
    return taken;
}

bool sample_read(const sampler *sampler, FILE *file, sample *sample) {
    struct stat status;
    uint8_t start[PICTURE_SIGNATURE_BYTES]; /* a video can be too large to read, if not a pipe */
    if (pread(fileno(file), start, sizeof start, 0) == sizeof start &&
        !refuse_video(start, sizeof start))
        return false;
    if (sampler->expect && fstat(fileno(file), &status) == 0)
        sampler->expect(sampler->context, 2 * (size_t)status.st_size);
    file_content content;
    if (!read_stream(file, &content))
        return false;
    if (keep_jpeg(sampler, &content, sample))
        return true;
    bool taken = !content.size      ? fail("the file is empty")
                 : is_npy(&content) ? take_array(sampler, &content, sample)
                                    : take_picture(sampler, &content, sample);
    free(content.bytes);
    return taken;
}

size_t sample_bytes(const sample *sample) {
    size_t pixel_count = (size_t)sample->image.width * (size_t)sample->image.height;
    if (sample->tensor.rank || sample->tensor.data)
        return tensor_bytes(&sample->tensor) + sample->image.file_bytes;
    return pixel_count * MOST_PIXEL_BYTES + sample->image.file_bytes;
}

size_t sample_output_bytes(const sample *sample) {
    size_t bytes = 0;
    for (size_t i = 0; i < sample->output_count; i++)
        bytes += sample->outputs[i].capacity;
    return bytes;
}

void sample_free(convolt_session *session, sample *sample) {
    convolt_tensor_free(session, &sample->tensor, NULL);
    free((void *)sample->image.pixels);
    free(sample->failure);
    free(sample->answer);
    free(sample->drawing.bytes);
    free_tensors(session, sample->outputs, sample->output_count);
}
