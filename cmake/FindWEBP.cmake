include(${CMAKE_CURRENT_LIST_DIR}/plain_library.cmake)
find_library(WEBP_DECODER_LIBRARY webp)
hem_find_plain_library(WEBP hem::webp webp/demux.h webpdemux ${WEBP_DECODER_LIBRARY})
