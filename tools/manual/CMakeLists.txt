offramp_module(manual SOURCES completion.cpp man_page.cpp PRIVATE fmt::fmt)
