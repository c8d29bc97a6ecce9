#include "feeds.h"

#include "npy.h"
#include "picture.h"
#include "sources.h"
#include "tensors.h"

static bool feed_from_picture(convolt_session *session, const options *options, size_t input,
                              const file_content *content, convolt_tensor *tensor) {
    picture picture;
    bool fed = picture_decode(content, &picture);
    convolt_image image = {picture.pixels, picture.width, picture.height,
                           .format = picture.channels == 1 ? CONVOLT_GREY : CONVOLT_RGB};
    fed = fed && check(convolt_session_preprocess(session, input, &options->preprocess, &image, 1,
                                                  tensor, NULL));
    free(picture.pixels);
    return fed;
}

/* An array of bytes is an image if it is [H, W] or [H, W, C] and the model wants a batch. */
static bool view_as_image(const convolt_tensor *array, const convolt_port *port, bool bgr,
                          convolt_image *image) {
    int64_t channels = array->rank == 2 ? 1 : array->rank == 3 ? array->dims[2] : 0;
    if (array->type != CONVOLT_UINT8 || port->rank != 4 || (array->dims[0] | array->dims[1]) >> 31)
        return false;
    *image = (convolt_image){array->data, (int)array->dims[1], .height = (int)array->dims[0]};
    switch (channels) {
    case 1: image->format = CONVOLT_GREY; return true;
    case 3: image->format = bgr ? CONVOLT_BGR : CONVOLT_RGB; return true;
    case 4: image->format = bgr ? CONVOLT_BGRA : CONVOLT_RGBA; return true;
    default: return false;
    }
}

static bool feed_from_npy(convolt_session *session, const options *options, size_t input,
                          const file_content *content, convolt_tensor *tensor) {
    convolt_tensor array;
    if (!npy_decode(session, content, &array))
        return false;
    convolt_image image;
    const convolt_port *port = &convolt_session_model(session)->inputs[input];
    if (!view_as_image(&array, port, options->bgr_arrays, &image)) {
        *tensor = array;
        return true;
    }
    bool fed = check(
        convolt_session_preprocess(session, input, &options->preprocess, &image, 1, tensor, NULL));
    convolt_tensor_free(session, &array, NULL);
    return fed;
}

bool feed_from_file(convolt_session *session, const options *options, size_t input,
                    const char *path, convolt_tensor *tensor) {
    file_content content;
    *tensor = (convolt_tensor){0};
    if (!read_file(path, &content))
        return false;
    bool fed;
    if (is_picture(&content))
        fed = feed_from_picture(session, options, input, &content, tensor);
    else if (is_npy(&content))
        fed = feed_from_npy(session, options, input, &content, tensor);
    else
        fed = fail("%s", content.size ? "it is not a JPEG, PNG or .npy file" : "the file is empty");
    free(content.bytes);
    return fed;
}

bool copy_tensor(convolt_session *session, const convolt_tensor *source, convolt_memory memory,
                 convolt_tensor *copy) {
    *copy = *source;
    copy->memory = memory;
    copy->data = NULL;
    return check(convolt_tensor_allocate(session, copy, NULL)) &&
           check(convolt_tensor_copy(session, copy, source, NULL));
}

static bool host_feed_from_file(convolt_session *session, const options *options, size_t input,
                                const source_list *list, convolt_tensor *tensor) {
    const char *path = list->items[0].path;
    if (list->count > 1)
        return fail("this command takes one file for each input, and input '%s' has %zu",
                    convolt_session_model(session)->inputs[input].name, list->count);
    convolt_tensor feed;
    if (!feed_from_file(session, options, input, path, &feed))
        return fail_about(path);
    bool copied = copy_tensor(session, &feed, CONVOLT_HOST, tensor);
    convolt_tensor_free(session, &feed, NULL);
    return copied;
}

bool needs_shape(const convolt_port *port) {
    bool open = port->rank < 0;
    for (int axis = 1; axis < port->rank; axis++)
        open |= port->dims[axis] < 0;
    return open;
}

/* Sets the rank and dims of the tensors that --shape names. */
static bool apply_shapes(const convolt_model_info *model, const options *options,
                         convolt_tensor *tensors) {
    for (size_t i = 0; i < options->shape_count; i++) {
        const char *text = options->shapes[i];
        size_t input = take_input_name(model, &text);
        if (input == model->input_count) {
            if (strchr(text, '='))
                return refuse_input_name(model, text);
            if (model->input_count != 1)
                return fail("the model has %zu inputs, so --shape needs NAME=%s", input, text);
            input = 0;
        }
        tensors[input].rank = parse_dims(text, tensors[input].dims);
        if (tensors[input].rank < 0)
            return fail("'%s' is not a shape such as 1x3x224x224", text);
    }
    return true;
}

static bool use_declared_shape(const convolt_port *port, convolt_tensor *tensor) {
    if (needs_shape(port))
        return fail("input '%s' has open sizes; give them, as in --shape %s=1x3x224x224",
                    port->name, port->name);
    tensor->rank = port->rank;
    for (int axis = 0; axis < port->rank; axis++)
        tensor->dims[axis] = port->dims[axis] < 0 ? 1 : port->dims[axis];
    return true;
}

/* Floats lie in [-1, 1], and pixels take any level. Other integers may be indices, and are 0. */
static void fill_random(convolt_tensor *tensor, unsigned short seed[3]) {
    enum { HALF_SIGN = 0x8000, HALF_OF_ONE_QUARTER = 0x3400, TWO_OCTAVES = 0x7ff };
    for (size_t i = 0, count = element_count(tensor); i < count; i++) {
        long bits = jrand48(seed);
        switch (tensor->type) {
        case CONVOLT_FLOAT32: ((float *)tensor->data)[i] = (float)bits * 0x1p-31f; break;
        case CONVOLT_FLOAT64: ((double *)tensor->data)[i] = (double)bits * 0x1p-31; break;
        case CONVOLT_FLOAT16:
            ((uint16_t *)tensor->data)[i] =
                HALF_OF_ONE_QUARTER + (bits & (HALF_SIGN | TWO_OCTAVES));
            break;
        case CONVOLT_UINT8: ((uint8_t *)tensor->data)[i] = (uint8_t)(bits >> 16); break;
        default: memset(tensor->data, 0, tensor_bytes(tensor)); return;
        }
    }
}

static bool random_feed(convolt_session *session, size_t input, convolt_tensor *tensor) {
    const convolt_port *port = &convolt_session_model(session)->inputs[input];
    tensor->type = port->type;
    if (!(tensor->rank || use_declared_shape(port, tensor)) ||
        !check(convolt_tensor_allocate(session, tensor, NULL)))
        return false;
    fill_random(tensor, (unsigned short[]){1, 2, (unsigned short)input});
    return true;
}

bool feeds_for_one_run(convolt_session *session, const options *options, convolt_tensor **tensors) {
    const convolt_model_info *model = convolt_session_model(session);
    source_list *lists;
    *tensors = allocate(model->input_count, sizeof(convolt_tensor));
    bool fed = sources_collect(model, options, &lists) && apply_shapes(model, options, *tensors);
    for (size_t i = 0; fed && i < model->input_count; i++) {
        convolt_tensor *tensor = &(*tensors)[i];
        if (!lists[i].count)
            fed = random_feed(session, i, tensor);
        else if (tensor->rank)
            fed = fail("input '%s' has both a file and a --shape", model->inputs[i].name);
        else
            fed = host_feed_from_file(session, options, i, &lists[i], tensor);
    }
    sources_free(model, lists);
    return fed;
}
