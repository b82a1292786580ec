// Each of these compiles, and does not do what it seems to. The tests check that the compiler warns of it.

#include <hem/tape.hpp>

#if defined(UNNAMED_GUARD)
void slip() { hem::NoGrad(); }
#elif defined(AXES_WITHOUT_BRACES)
hem::Tensor slip(const hem::Tensor& x) { return x.mean(2, 3); }
#endif
