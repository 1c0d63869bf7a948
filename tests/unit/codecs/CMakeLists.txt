# zlib is the independent reader of the deflate streams.
find_package(ZLIB ${OFFRAMP_OPTIONAL})
if(ZLIB_FOUND)
  offramp_unit_test(codecs
    SOURCES encoder_test.cpp rounding_test.cpp
    USES offramp_codecs ZLIB::ZLIB)
endif()
