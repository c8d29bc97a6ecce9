/* NumPy's .npy files. */
#pragma once

#include "files.h"

bool is_npy(const file_content *content);
/* Gives a dense tensor in the machine's byte order, however the file is laid out. */
bool npy_decode(convolt_session *session, const file_content *content, convolt_tensor *tensor);
void npy_write(FILE *file, const convolt_tensor *tensor);
