include(${CMAKE_CURRENT_LIST_DIR}/plain_library.cmake)
hem_find_plain_library(Libzip hem::libzip zipconf.h zip ZLIB::ZLIB)
