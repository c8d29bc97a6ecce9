/* Saves outputs as .npy files. */
#include <ctype.h>

#include "npy.h"
#include "results.h"

/* A name becomes one visible file, and no two become the same: odd bytes are spelt as in a URL. */
static char *output_path(const char *folder, const char *name, size_t index) {
    enum { LONGEST = 200 };
    char escaped[LONGEST + 32];
    int used = 0;
    bool keeps_high_bytes = is_utf8(name) && strlen(name) < LONGEST / 3 && !strchr(name, '\xc2');
    for (; *name && used < LONGEST; name++) {
        unsigned char byte = (unsigned char)*name;
        bool plain = byte >= 0x80 ? keeps_high_bytes
                                  : isalnum(byte) || byte == '_' || (used && strchr(".-:+ ", byte));
        used += sprintf(escaped + used, plain ? "%c" : "%%%02X", byte);
    }
    if (*name || !used)
        sprintf(escaped + used, "~%zu", index);
    return format_text("%s/%s.npy", folder, escaped);
}

bool results_save(const results *results, const source *source, const convolt_tensor *outputs,
                  draft *drafts) {
    const convolt_model_info *model = results->model;
    char *folder = results->many
                       ? format_text("%s/%s", results->options->output_folder, source->name)
                       : format_text("%s", results->options->output_folder);
    bool saved = make_folder(folder);
    for (size_t i = 0; saved && i < model->output_count; i++) {
        char *path = output_path(folder, model->outputs[i].name, i);
        saved = draft_open(&drafts[i], path);
        free(path);
        if (saved) {
            npy_write(drafts[i].file, &outputs[i]);
            saved = draft_close(&drafts[i]);
        }
    }
    for (size_t i = 0; saved && i < model->output_count; i++)
        saved = draft_publish(&drafts[i]);
    free(folder);
    return saved;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const source *)a)->name, ((const source *)b)->name);
}

bool results_check_names(const results *results, const source_list *files) {
    if (!results->options->output_folder)
        return true;
    source *sorted = allocate(files->count, sizeof(source));
    memcpy(sorted, files->items, files->count * sizeof(source));
    qsort(sorted, files->count, sizeof(source), compare_names);
    bool distinct = true;
    for (size_t i = 1; distinct && i < files->count; i++)
        if (compare_names(&sorted[i - 1], &sorted[i]) == 0)
            distinct = fail("the results of %s and %s would both be saved in %s/%s; give a folder "
                            "that holds both",
                            sorted[i - 1].path, sorted[i].path, results->options->output_folder,
                            sorted[i].name);
    free(sorted);
    return distinct;
}
