#include "feeds.h"

#include "tensors.h"

bool feed_from_file(convolt_session *session, const options *options, size_t input,
                    const char *path, convolt_tensor *tensor) {
    sample sample = {0};
    FILE *file = open_input(path);
    bool fed = file && sample_read(&(sampler){session, options, .input = input}, file, &sample);
    if (file)
        fclose(file);
    *tensor = sample.tensor;
    return fed || fail_about(path);
}

bool check_run(const convolt_model_info *model, const options *options,
               const convolt_tensor *inputs, convolt_status status) {
    enum { USUAL_STRIDE = 32 };
    if (check(status))
        return true;
    bool about_shapes = status == CONVOLT_INVALID_ARGUMENT || status == CONVOLT_INVALID_MODEL;
    for (size_t i = 0; about_shapes && options->input_count && i < model->input_count; i++) {
        const convolt_port *port = &model->inputs[i];
        int rows = port->dims[1] < 0 && port->dims[3] > 0 ? 1 : 2;
        long long height = inputs[i].dims[rows], width = inputs[i].dims[rows + 1];
        if (inputs[i].rank == 4 && inputs[i].type == port->type && port->dims[2] < 0 &&
            (width | height) % USUAL_STRIDE)
            return fail("the model fails at %lldx%lld pixels, and many need sides that are "
                        "multiples of %d; resize images with --size, as in --size 640x640: %s",
                        width, height, USUAL_STRIDE, failure());
    }
    return false;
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
        return false;
    bool copied = copy_tensor(session, &feed, CONVOLT_HOST, tensor);
    convolt_tensor_free(session, &feed, NULL);
    return copied;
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
    enum { BFLOAT_OF_ONE_HALF = 0x3f00, ONE_OCTAVE = 0x7f };
    for (size_t i = 0, count = element_count(tensor); i < count; i++) {
        long bits = jrand48(seed);
        switch (tensor->type) {
        case CONVOLT_FLOAT32: ((float *)tensor->data)[i] = (float)bits * 0x1p-31f; break;
        case CONVOLT_FLOAT64: ((double *)tensor->data)[i] = (double)bits * 0x1p-31; break;
        case CONVOLT_FLOAT16:
            ((uint16_t *)tensor->data)[i] =
                HALF_OF_ONE_QUARTER + (bits & (HALF_SIGN | TWO_OCTAVES));
            break;
        case CONVOLT_BFLOAT16:
            ((uint16_t *)tensor->data)[i] = BFLOAT_OF_ONE_HALF + (bits & (HALF_SIGN | ONE_OCTAVE));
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
