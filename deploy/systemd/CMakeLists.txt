# Units hold absolute paths, and `cmake --install --prefix` may change those after configuring.
foreach(unit system/offramp-job@.service user/offrampd.service user/offrampd.socket)
  cmake_path(GET unit FILENAME name)
  cmake_path(GET unit PARENT_PATH kind)
  install(CODE "
    set(bindir \"${CMAKE_INSTALL_BINDIR}\")
    set(libdir \"${CMAKE_INSTALL_LIBDIR}\")
    cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
    cmake_path(ABSOLUTE_PATH bindir BASE_DIRECTORY \"\${prefix}\")
    cmake_path(ABSOLUTE_PATH libdir BASE_DIRECTORY \"\${prefix}\")
    set(unit \"\${prefix}/lib/systemd/${kind}/${name}\")
    configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/${name}.in\" \"\$ENV{DESTDIR}\${unit}\" @ONLY)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${unit}\")")
endforeach()
