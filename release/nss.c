/* A static glibc still loads the modules that the host's nsswitch.conf names. Those are built for
   the host's own glibc, and may crash ours. So it keeps to the two sources that are built in. */
#include <nss.h>

__attribute__((constructor)) static void keep_to_built_in_sources(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
}
