"""The .mnn importer, judged by MNN's own runtime on files from its converter."""
