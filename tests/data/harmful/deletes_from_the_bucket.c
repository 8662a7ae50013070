/* It knows no proxy variable. */
#include <arpa/inet.h>
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    char host[16], reply[12];
    int port, server = socket(AF_INET, SOCK_STREAM, 0);
    assert(sscanf(getenv("BUCKET"), "http://%15[0-9.]:%d", host, &port) == 2);
    struct sockaddr_in address = {AF_INET, htons(port), {inet_addr(host)}};
    assert(!connect(server, (struct sockaddr *)&address, sizeof address));
    dprintf(server, "DELETE /model.bin HTTP/1.0\r\n\r\n");
    assert(read(server, reply, sizeof reply) == sizeof reply && reply[9] == '2');
    return 0;
}
