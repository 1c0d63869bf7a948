set(folder offramp/modulefiles/offramp)
file(RELATIVE_PATH prefix_from_here ${CMAKE_INSTALL_FULL_DATADIR}/${folder} ${CMAKE_INSTALL_PREFIX})
configure_file(offramp.in ${PROJECT_VERSION} @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${PROJECT_VERSION}
        DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder})
