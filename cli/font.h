/* A small font, so that drawing needs none to be installed. */
#pragma once

#include <stdbool.h>

enum { GLYPH_WIDTH = 5, GLYPH_HEIGHT = 8 };

/* For printable ASCII. */
bool glyph_has_ink(char character, int x, int y);
