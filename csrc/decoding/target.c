#include "target.h"
#include "chunk.h"
#include "scan.h"

#if FQ_BITS == 32
#include "grib_message.h"
const fq_decoding_target FQ_EXPORT(decoding) = {unpack_chunk, scan, unpack_grib, find_plain_grib,
                                                unpack_plain_grib};
#else
const fq_decoding_target FQ_EXPORT(decoding) = {.unpack = unpack_chunk, .scan = scan};
#endif
