install(FILES example.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp)
install(PROGRAMS slurm/job.sh DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp/slurm)
