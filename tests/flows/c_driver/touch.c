/* Uses each access function once, and prints what it sees. */
#include <stdio.h>

#include "meshkv.h"

int main(int count, char **arguments) {
    struct meshkv_access access;
    char text[5] = "";
    if (meshkv_connect(&access, count > 1 ? arguments[1] : NULL)) return perror("connect"), 1;
    access.write(access.device, 0x20, 0x64636261);
    const int failed = access.store(access.device, access.address + 8, "list", 4) ||
                       access.load(access.device, access.address + 16, text, 4) || access.wait(access.device);
    printf("%x %s %llx %llx\n", access.read(access.device, 0x10), text, (unsigned long long)access.address,
           (unsigned long long)access.bytes);
    meshkv_disconnect(&access);
    return failed;
}
