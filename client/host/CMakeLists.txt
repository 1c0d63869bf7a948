# The process that a plugin runs in. It links libofframp, so that a plugin need not.
add_executable(offramp-plugin-host main.cpp)
target_include_directories(offramp-plugin-host PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(offramp-plugin-host PRIVATE offramp ${CMAKE_DL_LIBS})
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(offramp-plugin-host PROPERTIES INSTALL_RPATH $ORIGIN/${lib_from_bin})
install(TARGETS offramp-plugin-host)
