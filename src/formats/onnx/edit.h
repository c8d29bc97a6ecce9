/* Writes an ONNX file again with changes. What they do not touch is copied, so the result keeps
 * every operator and all the metadata, and what no output needs any more is left out. */
#pragma once

#include "formats/format.h"
#include "formats/onnx/encode.h"

typedef struct cv_onnx_editor cv_onnx_editor;

/* `source` has been imported without failure, and outlives the editor. */
cv_status cv_onnx_editor_create(const cv_model_source *source, cv_onnx_editor **editor);
void cv_onnx_editor_free(cv_onnx_editor *editor);

/* Whether the main graph has a value of this name. */
bool cv_onnx_defines(const cv_onnx_editor *editor, const char *name);
/* A name that it does not have, and the same for each call. NULL when out of memory. */
const char *cv_onnx_new_name(const cv_onnx_editor *editor, const char *base, const char *suffix,
                             cv_region *region);
/* Whether `path` is the model's file, or one that holds its weights. */
bool cv_onnx_is_read_from(const cv_onnx_editor *editor, const char *path);

typedef struct {
    const char *name, *substitute;
} cv_onnx_substitution;

/* All zeros changes nothing. */
typedef struct {
    /* The nodes and initializers of a GraphProto, in any order. Each replaces whatever made a
     * value of the same name. */
    cv_encoder added;
    int64_t least_opset; /* that those need: from 13 to 19, or 0 */
    /* What the source's own nodes read in place of a value. Subgraphs and outputs keep it. */
    const cv_onnx_substitution *substitutions;
    size_t substitution_count;
    /* Unless NULL, these are the outputs, with no declared types. */
    const char *const *outputs;
    size_t output_count;
} cv_onnx_changes;

cv_status cv_onnx_write(const cv_onnx_editor *editor, const cv_onnx_changes *changes,
                        cv_encoder *out);
