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
    const char *root = results->options->output_folder;
    bool has_own_folder = results->many || (source && source->is_frame);
    char *folder = has_own_folder ? source_path_in(source, root) : format_text("%s", root);
    bool saved = true;
    for (size_t i = 0; saved && i < model->output_count; i++) {
        char *path = output_path(folder, model->outputs[i].name, i);
        saved = make_folder_for(path) && draft_open(&drafts[i], path);
        free(path);
        if (saved) {
            npy_write(drafts[i].file, &outputs[i]);
            saved = draft_close(&drafts[i]);
        }
    }
    saved = saved && drafts_publish(drafts, model->output_count);
    free(folder);
    return saved;
}
