# A script that writes OUTPUT, a C file with the text of every file under ROOT.
file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/*)
set(texts "")
set(entries "")
foreach(path IN LISTS paths)
  string(MAKE_C_IDENTIFIER "text_${path}" name)
  file(READ ${ROOT}/${path} digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
  string(APPEND texts "static const char ${name}[] = \"${escaped}\";\n")
  string(APPEND entries "    {\"${path}\", ${name}},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/gpu/drivers/source.h\"\n${texts}"
  "const cv_kernel_file cv_kernel_files[] = {\n${entries}    {NULL, NULL},\n};\n")
