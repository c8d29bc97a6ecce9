/* Runs a model on the CPU, for tests of a library that Python cannot load.
 *
 * Usage: run_model MODEL fp32|bf16 < inputs > outputs. A tensor is its type, its rank and its dims
 * as int64 numbers, and then its elements. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convolt.h"

static void require(bool condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "%s\n", message ? message : convolt_error_message());
        exit(1);
    }
}

static size_t element_count(const convolt_tensor *tensor) {
    size_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= (size_t)tensor->dims[i];
    return count;
}

static void read_items(void *items, size_t size, size_t count) {
    require(fread(items, size, count, stdin) == count, "the inputs end early");
}

static void read_tensor(convolt_session *session, convolt_tensor *tensor) {
    int64_t header[2];
    read_items(header, sizeof(int64_t), 2);
    require(header[1] >= 0 && header[1] <= CONVOLT_MAX_RANK, "an input has too many axes");
    *tensor = (convolt_tensor){.type = (convolt_type)header[0], .rank = (int)header[1]};
    read_items(tensor->dims, sizeof(int64_t), (size_t)tensor->rank);
    require(convolt_tensor_allocate(session, tensor, NULL) == CONVOLT_OK, NULL);
    read_items(tensor->data, convolt_type_size(tensor->type), element_count(tensor));
}

static void write_tensor(const convolt_tensor *tensor) {
    fwrite((int64_t[]){tensor->type, tensor->rank}, sizeof(int64_t), 2, stdout);
    fwrite(tensor->dims, sizeof(int64_t), (size_t)tensor->rank, stdout);
    fwrite(tensor->data, convolt_type_size(tensor->type), element_count(tensor), stdout);
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: run_model MODEL fp32|bf16 < inputs > outputs");
    convolt_session *session = NULL;
    convolt_options options = {.device = "cpu", .threads = 2};
    options.precision = strcmp(argv[2], "bf16") == 0 ? CONVOLT_BF16 : CONVOLT_FP32;
    require(convolt_session_open(argv[1], &options, &session) == CONVOLT_OK, NULL);

    size_t inputs = convolt_session_model(session)->input_count;
    size_t outputs = convolt_session_model(session)->output_count;
    convolt_tensor *tensors = calloc(inputs + outputs, sizeof *tensors);
    require(tensors, "out of memory");
    for (size_t i = 0; i < inputs; i++)
        read_tensor(session, &tensors[i]);
    convolt_status status =
        convolt_session_run(session, tensors, inputs, tensors + inputs, outputs, NULL);
    require(status == CONVOLT_OK, NULL);
    for (size_t i = 0; i < outputs; i++)
        write_tensor(&tensors[inputs + i]);
    for (size_t i = 0; i < inputs + outputs; i++)
        convolt_tensor_free(session, &tensors[i], NULL);
    free(tensors);
    convolt_session_free(session);
    return 0;
}
