/* Choose a build of target.c at run time. */
#include "target.h"

FQ_BUILDS(fq_decoding_target, decoding)

void fq_unpack(int isa, const fq_packing *packing, const char *stored, char *out, int64_t count) {
    build_for(isa, packing->bits)->unpack(packing, stored, out, count);
}
