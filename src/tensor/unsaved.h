/* The second part of a fingerprint: what live modules hold and do not save. */
#ifndef PK_TENSOR_UNSAVED_H
#define PK_TENSOR_UNSAVED_H

#include "canon/writer.h"

/* Writes the map of the entries of `part` that can be compared with `other`. Each of the two is
 * the canonical {"covers", "tensors"} of docs/spec-tensors.md, or anything else for no such part.
 */
void pk_write_comparable(plankey_writer *out, pk_span part, pk_span other);

#endif
