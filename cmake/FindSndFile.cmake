include(${CMAKE_CURRENT_LIST_DIR}/plain_library.cmake)
hem_find_plain_library(SndFile hem::sndfile sndfile.h sndfile)
