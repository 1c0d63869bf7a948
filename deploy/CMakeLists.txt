install(FILES example.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp)
install(PROGRAMS slurm/job.sh DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp/slurm)
install(FILES prometheus/alerts.yml prometheus/dashboard.json prometheus/prometheus.yml
        DESTINATION ${CMAKE_INSTALL_DATADIR}/offramp/prometheus)
