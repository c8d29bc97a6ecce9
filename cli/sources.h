/* The files that a command line gives to each input of a model. */
#pragma once

#include "options.h"

typedef struct {
    char *path;
    const char *name; /* the end of `path`: from the folder that was given, or else the last part */
} source;

typedef struct {
    source *items;
    size_t count;
    bool from_folder;
} source_list;

/* If `*argument` starts with an input's name and "=", moves past them and returns its index.
 * Otherwise returns the count of inputs. */
size_t take_input_name(const convolt_model_info *model, const char **argument);
/* Fails with the names that the model has. */
bool refuse_input_name(const convolt_model_info *model, const char *argument);

/* Gives a list for each input. Free them after a failure too. */
bool sources_collect(const convolt_model_info *model, const options *options, source_list **lists);
void sources_free(const convolt_model_info *model, source_list *lists);
