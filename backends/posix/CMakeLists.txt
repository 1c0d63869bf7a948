offramp_module(posix SOURCES file_system.cpp pwrite_queue.cpp USES offramp_interfaces)
