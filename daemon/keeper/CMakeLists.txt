offramp_module(keeper SOURCES keeper.cpp tape.cpp USES offramp_os PRIVATE spdlog::spdlog)
