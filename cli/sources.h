/* The files that a command line gives to each input of a model. */
#pragma once

#include "options.h"

typedef struct {
    char *path;
    const char *name; /* the end of `path`: from the folder that was given, or else the last part */
    bool is_frame;
    size_t frame; /* of the video at `path`, from 0 */
} source;

typedef struct {
    source *items;
    size_t count;
    bool from_folder;
} source_list;

static inline bool sources_are_many(const source_list *files) {
    return files->count > 1 || files->from_folder;
}

/* If `*argument` starts with an input's name and "=", moves past them and returns its index.
 * Otherwise returns the count of inputs. */
size_t take_input_name(const convolt_model_info *model, const char **argument);
/* Fails with the names that the model has. */
bool refuse_input_name(const convolt_model_info *model, const char *argument);

/* Gives a list for each input. Free them after a failure too. */
bool sources_collect(const convolt_model_info *model, const options *options, source_list **lists);
void sources_free(const convolt_model_info *model, source_list *lists);
/* Fails if the results of two files would be saved under one path, or over a file of the list. */
bool sources_check_paths(const source_list *files, const char *folder,
                         char *(*path_in)(const source *source, const char *folder));

/* The source's name, or its frame's number, within `folder`. The caller frees it. */
char *source_path_in(const source *source, const char *folder);
/* Both start the source's result on standard output. For JSON it may be NULL. */
void source_print(const source *source);
json source_begin_json(const source *source);
