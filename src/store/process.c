#include "store/process.h"

#include "base/text.h"

#include <stdio.h>
#include <unistd.h>

pk_process_name pk_this_process(void) {
    pk_process_name name;
    char host[128] = "";
    char text[sizeof host + 32];
    gethostname(host, sizeof host - 1);
    (void)snprintf(text, sizeof text, "%s pid %ld", host, (long)getpid());
    pk_text_escape_into(name.text, sizeof name.text, pk_span_of(text));
    return name;
}
