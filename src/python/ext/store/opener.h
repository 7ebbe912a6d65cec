/* Object stores, through plankey._fsspec. */
#ifndef PK_EXT_STORE_OPENER_H
#define PK_EXT_STORE_OPENER_H

#include "store/open.h"

/* It and its stores work with or without the GIL. A back end's exception becomes a store failure;
 * a signal handler's, such as KeyboardInterrupt, is left for pk_py_check. */
extern const pk_store_opener pk_py_store_opener;

#endif
