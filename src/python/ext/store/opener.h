/* Object stores, through plankey._fsspec. */
#ifndef PK_EXT_STORE_OPENER_H
#define PK_EXT_STORE_OPENER_H

#include "store/open.h"

/* It and its stores work with or without the GIL. Only an exception that asks the program to stop,
 * such as KeyboardInterrupt, is left for pk_py_check; any other becomes a store failure. */
extern const pk_store_opener pk_py_store_opener;

#endif
