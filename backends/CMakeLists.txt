add_subdirectory(codecs)
