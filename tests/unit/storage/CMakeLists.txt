offramp_unit_test(storage
  SOURCES file_stream_test.cpp series_test.cpp
  USES offramp_output)
