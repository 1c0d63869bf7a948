add_subdirectory(codecs)
add_subdirectory(hdf5)
add_subdirectory(posix)
add_subdirectory(uring)
