install(FILES example.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp)
install(FILES prometheus/alerts.yml prometheus/dashboard.json prometheus/prometheus.yml
        DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp/prometheus)
install(FILES paraview/offramp_live.py DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp/paraview)

install(DIRECTORY spack DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp PATTERN __pycache__ EXCLUDE)

add_subdirectory(modules)
add_subdirectory(slurm)
add_subdirectory(systemd)
