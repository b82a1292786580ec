include(${CMAKE_CURRENT_LIST_DIR}/plain_library.cmake)
hem_find_plain_library(Minizip hem::minizip minizip/zip.h minizip ZLIB::ZLIB)
