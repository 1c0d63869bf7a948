# `cpack` in a build tree makes a Debian package of all that `cmake --install` installs.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The offramp project")
set(CPACK_PACKAGE_DESCRIPTION "Ranks hand arrays to a daemon on their node through shared memory.
It compresses, analyses and streams them, and writes them as ordinary HDF5.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

# The systemd units hold the prefix, so it must be the real one and not the staging folder.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
if(TARGET offramp_fabric)
  # It is loaded at run time, where dpkg-shlibdeps cannot see it.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libfabric1 (>= 1.11)")
endif()

install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)
include(CPack)
